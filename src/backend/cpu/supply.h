// Where the code of a plan's kernels comes from: a compiler, or the table of a built library.
#pragma once

#include "backend/cpu/plan_writer.h"

namespace frit::cpu {

class KernelSupply {
 public:
  virtual ~KernelSupply() = default;
  virtual const HostTarget& target() const = 0;
  /// Whether it cannot give this kernel, so that a more general one must serve.
  virtual bool lacks(const Digest& /*key*/) const { return false; }
  virtual std::vector<LoadedKernel> load(const std::vector<KernelRequest>& requests) = 0;
};

/// `compiler` must outlive the supply.
std::unique_ptr<KernelSupply> compileWith(const HostCompiler& compiler);

}  // namespace frit::cpu
