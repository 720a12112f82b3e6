// Where the code of a plan's kernels comes from: a compiler, or the table of a built library.
#pragma once

#include "backend/cpu/plan_writer.h"
#include "base/lru.h"
#include "jit/background.h"

namespace frit::cpu {

class KernelSupply {
 public:
  virtual ~KernelSupply() = default;
  virtual const HostTarget& target() const = 0;
  /// Whether it cannot give this kernel, so that a more general one must serve. See fallbacks.h.
  virtual bool lacks(const Digest& /*key*/) const { return false; }
  /// The same, for the key of a kernel that the fuser prints.
  virtual bool lacksLoops(const Digest& key) const { return lacks(key); }
  virtual std::vector<LoadedKernel> load(const std::vector<KernelRequest>& requests) = 0;
};

class CompilingSupply : public KernelSupply {
 public:
  /// `compiler` must outlive the supply.
  explicit CompilingSupply(const HostCompiler& compiler) : compiler_(compiler) {}
  /// Waits for what it compiles in the background.
  ~CompilingSupply() override;

  const HostTarget& target() const override { return compiler_.target(); }
  /// Compiles the kernels that memory and the disk lack together.
  std::vector<LoadedKernel> load(const std::vector<KernelRequest>& requests) override;

  bool canCompile() const { return compiler_.available(); }
  bool isLoaded(const Digest& key) { return kernels_.find(key) != nullptr; }
  /// Loads those that the disk has, and returns whether all are now loaded.
  bool fetch(const std::vector<KernelRequest>& requests);
  /// Starts on those that are neither loaded nor under way. When the tasks end, `load` need not wait.
  std::vector<BackgroundTask> compileInBackground(const std::vector<KernelRequest>& requests);

 private:
  /// Each loaded library takes a few of the process's 65,530 mappings.
  static constexpr size_t kMaxLoadedKernels = 1024;

  std::vector<LoadedKernel> gather(const std::vector<KernelRequest>& requests, bool compiles);

  const HostCompiler& compiler_;
  LruCache<void> kernels_{kMaxLoadedKernels};
  BriefMutex mutex_;
  std::vector<std::pair<Digest, BackgroundTask>> underWay_;
};

}  // namespace frit::cpu
