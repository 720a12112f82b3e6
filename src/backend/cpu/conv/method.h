// The one place that chooses a convolution's method.
#pragma once

#include "backend/cpu/plan_writer.h"
#include "contraction/product.h"

namespace frit::cpu {

/// Whether it is a convolution whose method has no narrow core, whatever the precision permits.
bool needsFloats(const FusedKernel& kernel, const Product& product, const PlanWriter& writer);

/// For two kernels that linkExpansions has linked. Adds nothing where they are faster apart.
std::optional<Method> addExpansionStep(std::span<const FusedKernel, 2> kernels, PlanWriter& writer);

/// Adds nothing for a product that is no convolution, or that no method here would run faster than loops.
std::optional<Method> addConvolutionSteps(const FusedKernel& kernel, const Product& product,
                                          PlanWriter& writer);

}  // namespace frit::cpu
