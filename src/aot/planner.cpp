// Runs inside a built library whose sizes vary: the usual runtime, with a table in place of the compiler.
#include <algorithm>
#include <unordered_map>
#include "aot/assumptions.h"
#include "aot/bundle.h"
#include "aot/tables.h"
#include "backend/cpu/backend.h"
#include "base/error.h"
#include "runtime/arguments.h"
#include "runtime/fusion.h"

namespace frit::built {
namespace {

class KernelTable : public cpu::KernelSupply {
 public:
  KernelTable(const aot::TargetBundle& bundle, void* const* kernels) : target_(bundle.target) {
    for (const Digest& key : bundle.kernels) kernels_.emplace(key, *kernels++);
  }

  const HostTarget& target() const override { return target_; }
  bool lacks(const Digest& key) const override { return !kernels_.contains(key); }

  std::vector<LoadedKernel> load(const std::vector<cpu::KernelRequest>& requests) override {
    std::vector<LoadedKernel> loaded;
    for (const cpu::KernelRequest& request : requests) {
      if (lacks(request.key)) {
        fail(
            "these inputs reach a sort, a search or a transform that the build never did; build again with "
            "them as the examples");
      }
      loaded.emplace_back(LoadedKernel(), kernels_[request.key]);
    }
    return loaded;
  }

 private:
  const HostTarget& target_;
  std::unordered_map<Digest, void*, DigestHash> kernels_;
};

template <class Action>
bool attempt(Report* report, const Action& action) noexcept {
  try {
    action();
    return true;
  } catch (const std::bad_alloc&) {
    report("out of memory");
  } catch (const std::exception& error) {
    report(error.what());
  }
  return false;
}

}  // namespace

class Planner final : ConstantStore {
 public:
  Planner(const Target& target, const char* bundle, std::span<const char> weights)
      : weights_(weights),
        target_(aot::unpackTarget(target.plan)),
        bundle_(aot::unpackBundle(bundle, weights.data(), tensors_)) {
    for (const auto& [stage, value] : bundle_.folded)
      folded_.emplace(stage, std::make_shared<Tensor>(value.value()));
    for (const auto& [weight, recipe, offset] : bundle_.forms) {
      const std::shared_ptr<DerivedForm> form = derivedForm(tensors_[weight], recipe, 0);
      form->memory = {std::shared_ptr<void>(), const_cast<char*>(weights.data()) + offset};
      form->isFilled = true;
    }
    static char nothing = 0;
    std::vector<Argument> examples;
    examples.reserve(bundle_.inputs.size());
    for (const aot::ArgumentType& input : bundle_.inputs)
      examples.push_back(input.with(&nothing, Shape(input.rank, 1)));
    auto backend = cpu::makeBackend(std::make_unique<KernelTable>(target_, target.kernels));
    ConstantStore* const store = this;
    AnnotatedGraph annotated =
        annotate(std::make_shared<Devices>(std::move(backend), store), bundle_.graph, examples, {});
    annotated.graph = std::move(bundle_.graph);
    annotated.fusing = true;
    fusion_ = std::make_unique<Fusion>(std::move(annotated));
  }

  void run(const Array* inputs, Array* results) {
    const aot::Assumptions assumptions(&target_.machine, weights_);
    std::vector<Argument> arguments;
    for (const aot::ArgumentType& input : bundle_.inputs) {
      const Array array = input.isScalar ? Array{} : *inputs++;
      arguments.push_back(input.with(array.data, Shape(array.sizes, array.sizes + array.rank)));
    }
    std::vector<Tensor> outputs = fusion_->run(arguments, nullptr);
    if (outputs.size() != bundle_.outputs.size())
      fail("these inputs give {} outputs, but the library has {}", outputs.size(), bundle_.outputs.size());
    for (size_t k = 0; k < outputs.size(); ++k) {
      const Shape& sizes = outputs[k].sizes();
      if (outputs[k].dtype() != bundle_.outputs[k] || std::ssize(sizes) > kMaxRank)
        fail("these inputs make output {} {} {}, which the header does not allow", k,
             name(outputs[k].dtype()), str(sizes));
      results[k] = {outputs[k].data(), static_cast<int>(sizes.size())};
      std::ranges::copy(sizes, results[k].sizes);
    }
    outputs_ = std::move(outputs);
  }

 private:
  std::shared_ptr<const Tensor> find(const Digest& stage) override {
    const auto found = folded_.find(stage);
    return found == folded_.end() ? nullptr : found->second;
  }

  std::span<const char> weights_;
  std::vector<Tensor> tensors_;
  aot::TargetBundle target_;
  aot::Bundle bundle_;
  std::unordered_map<Digest, std::shared_ptr<const Tensor>, DigestHash> folded_;
  std::unique_ptr<Fusion> fusion_;
  std::vector<Tensor> outputs_;
};

Planner* openPlanner(const Target& target, const char* bundle, const char* weights, i64 bytes,
                     Report* report) noexcept {
  std::unique_ptr<Planner> planner;
  attempt(report, [&] { planner = std::make_unique<Planner>(target, bundle, std::span(weights, bytes)); });
  return planner.release();
}

bool runPlanner(Planner& planner, const Array* inputs, Array* results, Report* report) noexcept {
  return attempt(report, [&] { planner.run(inputs, results); });
}

void closePlanner(Planner* planner) noexcept { delete planner; }

}  // namespace frit::built
