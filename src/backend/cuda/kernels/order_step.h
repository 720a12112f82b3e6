// The launches of the routine behind sort and top-k. templates/cuda/order.cu explains them.
#pragma once

#include "backend/cuda/step.h"

namespace frit::cuda {

void addOrderStep(const FusedKernel& kernel, StepContext& context);

}  // namespace frit::cuda
