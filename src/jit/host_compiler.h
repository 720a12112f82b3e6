// Compiles C++ kernels with the host compiler, keeps them on disk, and loads them.
#pragma once

#include <frit/compiler.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace frit {

struct KernelSource {
  /// Shared text that goes before the kernel. Each piece appears once in a translation unit, in the order
  /// of first use. The pieces must outlive the compiler.
  std::vector<std::string_view> preludes;
  /// Defines `extern "C" ... FRIT_KERNEL(...)` with default visibility, and keeps all else inside
  /// `namespace FRIT_NAMESPACE`. The compiler defines both macros, so that kernels can share a file.
  std::string text;
};

/// The address of a kernel's function. The code stays loaded while any copy lives.
using LoadedKernel = std::shared_ptr<void>;

/// What the compiler and its flags generate code for, from their feature macros.
struct HostTarget {
  std::string compiler;  ///< The command and its version, for people to read.
  std::string isa;       ///< "avx512", "avx2" or "portable".
  int vectorBytes = 16;
  int vectorRegisters = 16;
  std::string macros;  ///< A `#define` line for each macro that the compiler predefines.

  /// Whether a macro such as "__AMX_BF16__" is among them.
  bool has(std::string_view macro) const;
};

/// What HostCompiler::load throws if it has no compiler and the cache lacks a kernel.
class CompilerMissing : public Error {
 public:
  using Error::Error;
};

/// Safe to share between threads. Two threads that ask for one kernel compile it once.
class HostCompiler {
 public:
  explicit HostCompiler(const Config& config);
  ~HostCompiler();

  /// False if no compiler was found; `whyUnavailable` then names what was tried.
  bool available() const;
  std::string whyUnavailable() const;
  /// Whether `load` has a chance: there is a compiler, or the cache has been used with one.
  bool mayLoad() const;
  const HostTarget& target() const;

  /// Takes each kernel from the disk cache, or else compiles it, in at most one translation unit for each
  /// core. Counts "compiler_runs" (once for each unit), "kernels_compiled" and "disk_cache_hits".
  std::vector<LoadedKernel> load(const std::vector<KernelSource>& kernels) const;
  /// As `load`, but it waits for no compiler: a kernel that is in no cache is null.
  std::vector<LoadedKernel> find(const std::vector<KernelSource>& kernels) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace frit
