// Turns one translation unit into a loaded library.
#pragma once

#include <string>

#include "jit/disk_cache.h"
#include "jit/loader.h"
#include "jit/process.h"
#include "jit/toolchain.h"
#include "jit/unit.h"

namespace frit {

struct BuiltUnit {
  std::string image;  ///< The bytes of the library.
  SharedLibrary library;
};

/// A compiler at work. Several can run side by side.
class UnitBuild {
 public:
  UnitBuild(const Toolchain& toolchain, const CompileUnit& unit);

  /// Waits for a library that loads and has every kernel. Otherwise keeps the source in `cache` and throws.
  BuiltUnit finish(const DiskCache& cache);

 private:
  Command prepare(const Toolchain& toolchain) const;

  CompileUnit unit_;
  ScratchFolder scratch_;
  Command command_;
  Process process_;
};

/// Prints the source, the compile command and the disassembly on stderr.
void printUnitForDebugging(const Toolchain& toolchain, const CompileUnit& unit, std::string_view image);

}  // namespace frit
