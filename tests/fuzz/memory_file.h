#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <string>

#include "jit/files.h"

namespace frit {

/// Gives bytes a path without touching a disk.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes) : file_(memfd_create("input", 0)) {
    if (!file_ || !file_.writeAll(bytes)) std::abort();
  }

  std::string path() const { return "/proc/self/fd/" + std::to_string(file_.number()); }

 private:
  Descriptor file_;
};

}  // namespace frit
