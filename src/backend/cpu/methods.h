// Chooses how each launch runs.
#pragma once

#include "backend/cpu/plan_writer.h"

namespace frit::cpu {

/// Adds the steps of one launch.
Method addSteps(Launch launch, PlanWriter& writer);

}  // namespace frit::cpu
