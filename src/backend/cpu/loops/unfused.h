// One kernel that runs any formula an op at a time, on a block of elements. A built library falls back on it.
#pragma once

#include "backend/cpu/loops/tuning.h"
#include "backend/cpu/plan_writer.h"

namespace frit::cpu {

KernelRequest unfusedKernel();
/// How that kernel sees the axes of `kernel`.
Choice unfusedChoice(const FusedKernel& kernel);
/// Gives `loops` that kernel, with the listing and the scratch memory that it needs for this formula.
void describeUnfused(const FusedKernel& kernel, run::Loops& loops, PlanWriter& writer);

}  // namespace frit::cpu
