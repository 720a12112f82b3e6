// Convolutions that give each channel a filter of its own. The lanes lie along the channels.
#pragma once

#include "backend/cpu/step.h"

namespace frit::cpu {

/// Null unless the kernel is such a convolution, in one or two dimensions.
std::unique_ptr<Step> makeDepthwiseStep(const FusedKernel& kernel, StepContext& context);

}  // namespace frit::cpu
