// Fills in the step of a matrix product, or of a convolution that runs as one.
#pragma once

#include "backend/cpu/plan_writer.h"
#include "contraction/product.h"

namespace frit::cpu {

/// Adds nothing where the loops of an ordinary reduction are faster.
std::optional<Method> addGemmStep(Product product, PlanWriter& writer);

/// Makes the latest step, a product, the successor of the product before it.
void linkToPredecessor(StepList& plan);

}  // namespace frit::cpu
