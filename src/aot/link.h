// Compiles and links a library.
#pragma once

#include "aot/source.h"

namespace frit::aot {

/// The path of libfrit_planner.a for this compiler. Fails if it is not installed.
std::string findPlanner(const Compilers& compilers);

/// Leaves libNAME.so in `scratch`. `planner` is empty for fixed sizes.
void linkLibrary(const Build& build, const Sources& sources, const std::string& planner,
                 const ScratchFolder& scratch);

}  // namespace frit::aot
