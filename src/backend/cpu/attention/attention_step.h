// Runs the three linked kernels of an attention, one band of queries at a time.
#pragma once

#include <span>

#include "backend/cpu/step.h"

namespace frit::cpu {

std::unique_ptr<Step> makeAttentionStep(std::span<const FusedKernel, 3> kernels, StepContext& context);

}  // namespace frit::cpu
