// The launches of one generated kernel.
#pragma once

#include "backend/cuda/step.h"

namespace frit::cuda {

void addKernelStep(const FusedKernel& kernel, StepContext& context);

}  // namespace frit::cuda
