#include "backend/cpu/supply.h"

#include "base/lru.h"

namespace frit::cpu {
namespace {

/// Each loaded library takes a few of the process's 65,530 mappings.
constexpr size_t kMaxLoadedKernels = 1024;

class CompilingSupply : public KernelSupply {
 public:
  explicit CompilingSupply(const HostCompiler& compiler) : compiler_(compiler) {}

  const HostTarget& target() const override { return compiler_.target(); }

  /// Compiles the kernels that memory lacks together.
  std::vector<LoadedKernel> load(const std::vector<KernelRequest>& requests) override {
    std::vector<LoadedKernel> loaded;
    std::vector<KernelSource> missing;
    for (const KernelRequest& request : requests) {
      if (!loaded.emplace_back(kernels_.find(request.key))) missing.push_back(request.print());
    }
    if (missing.empty()) return loaded;
    const std::vector<LoadedKernel> compiled = compiler_.load(missing);
    for (size_t k = 0, next = 0; k < loaded.size(); ++k) {
      if (!loaded[k]) loaded[k] = kernels_.insert(requests[k].key, compiled[next++]);
    }
    return loaded;
  }

 private:
  const HostCompiler& compiler_;
  LruCache<void> kernels_{kMaxLoadedKernels};
};

}  // namespace

std::unique_ptr<KernelSupply> compileWith(const HostCompiler& compiler) {
  return std::make_unique<CompilingSupply>(compiler);
}

}  // namespace frit::cpu
