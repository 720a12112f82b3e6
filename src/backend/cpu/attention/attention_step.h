// Fills in the step of an attention.
#pragma once

#include "backend/cpu/plan_writer.h"

namespace frit::cpu {

/// For three kernels that linkAttention has linked.
Method addAttentionStep(std::span<const FusedKernel, 3> kernels, PlanWriter& writer);

}  // namespace frit::cpu
