// Fills in the step of a routine: a sort, for example.
#pragma once

#include "backend/cpu/plan_writer.h"

namespace frit::cpu {

void addRoutineStep(const FusedKernel& kernel, PlanWriter& writer);

}  // namespace frit::cpu
