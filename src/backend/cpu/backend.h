#pragma once

#include "backend/cpu/supply.h"

namespace frit::cpu {

std::unique_ptr<Backend> makeBackend(std::unique_ptr<KernelSupply> supply);

/// Runs the derivations of a plan that will not run here. It loads only the kernels that they call.
void fillForms(const PlanWriter& writer, KernelSupply& supply);

}  // namespace frit::cpu
