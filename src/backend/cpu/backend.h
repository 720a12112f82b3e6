#pragma once

#include "backend/cpu/supply.h"

namespace frit::cpu {

/// Its plans make do with what the supply has.
std::unique_ptr<Backend> makeBackend(std::unique_ptr<KernelSupply> supply);
/// Its plans wait for the compiler only where no other kernel can stand in. `compiler` must outlive it.
std::unique_ptr<Backend> makeBackend(const HostCompiler& compiler);

/// Runs the derivations of a plan that will not run here. It loads only the kernels that they call.
void fillForms(const PlanWriter& writer, KernelSupply& supply);

}  // namespace frit::cpu
