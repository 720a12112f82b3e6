// Runs a matrix product or a convolution.
#pragma once

#include "backend/cpu/step.h"

namespace frit::cpu {

/// Null if the general loops suit the kernel better.
std::unique_ptr<Step> makeGemmStep(const FusedKernel& kernel, StepContext& context);

}  // namespace frit::cpu
