// Finds the host compiler, and asks it what it generates code for.
#pragma once

#include <string>

#include "base/hash.h"
#include "jit/command.h"
#include "jit/disk_cache.h"
#include "jit/host_compiler.h"

namespace frit {

/// `cxx`, or else the first default compiler, with its program as an absolute path. Empty if there is none.
Command findCompiler(const std::string& cxx);
std::string describeMissingCompiler(const std::string& cxx);

struct Toolchain {
  Command command;  ///< The compiler and all its flags.
  HostTarget target;
  Digest identity;  ///< Covers all but the source that decides what code comes out.

  Command commandToBuild(const std::string& sourcePath, const std::string& libraryPath) const;
};

/// Starts the compiler only if `cache` does not hold its answer for these programs, flags and CPU.
Toolchain probeToolchain(const Command& compiler, const std::string& extraFlags, const DiskCache& cache);
/// The toolchain that last used `cache` on such a CPU with these flags. It has no command, and serves to find
/// its kernels on a machine that lacks a compiler.
std::optional<Toolchain> recallToolchain(const std::string& extraFlags, const DiskCache& cache);

}  // namespace frit
