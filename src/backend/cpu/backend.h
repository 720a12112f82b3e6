#pragma once

#include "backend/backend.h"
#include "jit/host_compiler.h"

namespace frit::cpu {

/// `compiler` must outlive the back end.
std::unique_ptr<Backend> makeBackend(const HostCompiler& compiler);

}  // namespace frit::cpu
