// Short lines waste lanes, and each costs as much to start as a few vectors do to compute. So in a kernel
// over small planes, the indices that tell where the padding is come from tables, which makes a plane one
// line.
#pragma once

#include "backend/cpu/plan_writer.h"

namespace frit::cpu {

/// Empty unless that helps the kernel.
std::optional<FusedKernel> joinShortLines(const FusedKernel& kernel, PlanWriter& writer);

}  // namespace frit::cpu
