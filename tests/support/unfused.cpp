#include "support/unfused.h"

#include "backend/cpu/backend.h"
#include "backend/cpu/fallbacks.h"
#include "backend/cpu/loops/unfused.h"
#include "runtime/devices.h"
#include "runtime/internals.h"

namespace frit::test {
namespace {

class LoneKernel : public cpu::CompilingSupply {
 public:
  using CompilingSupply::CompilingSupply;
  bool lacks(const Digest& key) const override { return key != cpu::unfusedKernel().key; }

  std::vector<LoadedKernel> load(const std::vector<cpu::KernelRequest>& requests) override {
    for (const cpu::KernelRequest& request : requests) {
      if (lacks(request.key)) throw Error("the plan asks for another kernel");
    }
    return CompilingSupply::load(requests);
  }
};

template <class Supply>
const FusionCompiler& suppliedBy() {
  static const HostCompiler host(Config::fromEnv());
  static const FusionCompiler compiler = [] {
    FusionCompiler made;
    const_cast<std::shared_ptr<Devices>&>(Internals::devices(made)) =
        std::make_shared<Devices>(cpu::makeBackend(std::make_unique<Supply>(host)), nullptr);
    return made;
  }();
  return compiler;
}

}  // namespace

const FusionCompiler& compilerWith(Kernels kernels) {
  return kernels == Kernels::UnfusedAlone ? suppliedBy<LoneKernel>() : suppliedBy<cpu::UnfusedSupply>();
}

}  // namespace frit::test
