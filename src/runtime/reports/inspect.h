// What the command line shows, beyond the public interface.
#pragma once

#include <frit/compiler.h>

#include <string>

#include "runtime/devices.h"

namespace frit {

struct Inspection {
  std::string groups;
  std::string source;
  std::string dot;
  int64_t kernels = 0;
  int64_t workspaceBytes = 0;
};

/// Plans for `device`, wherever the tensors are. With `arch` it also compiles for that GPU, which need not
/// be present.
Inspection inspect(const FusionCompiler& compiler, const Graph& graph, Arguments inputs, Device device,
                   const std::string& arch);

/// The compiler, instruction set, threads and CUDA that were found, one to a line.
std::string describeToolchain(const FusionCompiler& compiler);

}  // namespace frit
