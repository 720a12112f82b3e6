// Fills in the step of a map, a reduction, a scan or a scatter.
#pragma once

#include "backend/cpu/loops/tuning.h"
#include "backend/cpu/plan_writer.h"

namespace frit::cpu {

/// A number as a step passes it to a kernel.
int64_t passedBits(Scalar value, DType dtype);

/// As `tune`, but the writer may adapt the choice.
Choice chooseTuning(const FusedKernel& kernel, const PlanWriter& writer, int64_t wholeSize = 0);

/// For a kernel that runs as part of another step.
run::Loops describeLoops(const FusedKernel& kernel, const Choice& choice, PlanWriter& writer);
/// Adds one step, or one for each pass of a reduction that is split.
void addLoopSteps(const FusedKernel& kernel, PlanWriter& writer);

}  // namespace frit::cpu
