// Prints a library's source.
#pragma once

#include "aot/contents.h"

namespace frit::aot {

/// A file of kernels, which needs its target's flags.
struct KernelFile {
  const Target* target = nullptr;
  std::string text;
};

struct Sources {
  std::string header;
  std::vector<KernelFile> kernels;
  std::string main;    ///< The tables, the engine and the four functions.
  std::string single;  ///< All of it in one file, if sizes are fixed.
};

/// Also finishes the weights file, whose mark covers the code.
Sources printSources(const Build& build, const Contents& contents);

}  // namespace frit::aot
