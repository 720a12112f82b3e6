// The steps that launch generated kernels.
#pragma once

#include "backend/cuda/step.h"
#include "contraction/product.h"

namespace frit::cuda {

void addKernelStep(const FusedKernel& kernel, StepContext& context);
/// Copies a factor into the scratch memory of `to`, with zeros where its guards fail. Both span `extents`.
void addCopyStep(const Factor& from, const Factor& to, const Shape& extents, StepContext& context);
/// The routine behind sort and top-k. templates/cuda/order.cu explains its launches.
void addOrderStep(const FusedKernel& kernel, StepContext& context);

}  // namespace frit::cuda
