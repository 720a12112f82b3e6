// Runs a map over padded planes, such as a depthwise convolution or a pooling, as a map over whole planes.
#pragma once

#include "backend/cpu/step.h"

namespace frit::cpu {

/// Null unless only the guards keep the kernel's two innermost axes from merging.
std::unique_ptr<Step> makeWindowStep(const FusedKernel& kernel, StepContext& context);

}  // namespace frit::cpu
