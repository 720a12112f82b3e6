// The one place that chooses a convolution's method.
#pragma once

#include "backend/cpu/plan_writer.h"
#include "contraction/product.h"

namespace frit::cpu {

/// Adds nothing for a product that is no convolution, or that no method here would run faster than loops.
std::optional<Method> addConvolutionSteps(const FusedKernel& kernel, const Product& product,
                                          PlanWriter& writer);

}  // namespace frit::cpu
