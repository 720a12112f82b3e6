// Runs a routine: a sort, for example.
#pragma once

#include "backend/cpu/step.h"

namespace frit::cpu {

std::unique_ptr<Step> makeRoutineStep(const FusedKernel& kernel, StepContext& context);

}  // namespace frit::cpu
