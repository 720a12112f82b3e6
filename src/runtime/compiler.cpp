#include <frit/compiler.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "lower/lower_graph.h"
#include "lower/registry.h"
#include "runtime/arguments.h"
#include "runtime/fusion.h"

namespace frit {
namespace {

constexpr size_t kMaxFusions = 512;

std::string environmentText(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// Reads the first of the two variables that is set and not empty.
std::optional<bool> environmentSwitch(const char* variable, const char* fallback) {
  for (const char* candidate : {variable, fallback}) {
    if (const std::string value = environmentText(candidate); !value.empty()) return value != "0";
  }
  return std::nullopt;
}

std::atomic<bool> fuserSwitch = true;

/// One bit for each dimension that does not follow on from the next. Sizes of 0 and 1 never matter.
uint64_t gaps(const Tensor& tensor) {
  uint64_t bits = 0;
  int64_t expected = 1;
  for (size_t dim = tensor.sizes().size(); tensor.numel() > 0 && dim-- > 0;) {
    if (tensor.sizes()[dim] == 1) continue;
    if (tensor.strides()[dim] != expected) bits |= uint64_t{1} << dim;
    expected = tensor.strides()[dim] * tensor.sizes()[dim];
  }
  return bits;
}

Digest annotatedKey(const ir::Graph& graph, const AnnotatedGraph& annotated, Arguments inputs,
                    Arguments outputs) {
  const Digest text = ir::fingerprint(graph);
  std::vector<int64_t> words{
      static_cast<int64_t>(text.low), static_cast<int64_t>(text.high), registryVersion(),
      annotated.device.kind,          annotated.device.index,          annotated.fusing ? 1 : 0};
  words.push_back(reinterpret_cast<intptr_t>(annotated.devices.get()));  // which a cached fusion keeps alive
  for (const InputKind& kind : annotated.inputs)
    words.insert(words.end(), {static_cast<int64_t>(kind.dtype), kind.rank});
  // The outputs' dtypes and ranks follow from the inputs', so contiguous outputs are as good as none.
  for (size_t argument = 0; argument < inputs.size() + outputs.size(); ++argument) {
    const Tensor* tensor = argument < inputs.size() ? Internals::tensor(inputs, argument)
                                                    : Internals::tensor(outputs, argument - inputs.size());
    if (tensor != nullptr && gaps(*tensor) != 0)
      words.insert(words.end(), {static_cast<int64_t>(argument), static_cast<int64_t>(gaps(*tensor))});
  }
  return digestOf(words);
}

}  // namespace

struct FusionCompiler::Impl {
  explicit Impl(const Config& config) : devices(std::make_shared<Devices>(config)) {}

  std::shared_ptr<Devices> devices;
  LruCache<void> fusions{kMaxFusions};  ///< Of graphs without weights.
};

const std::shared_ptr<Devices>& Internals::devices(const FusionCompiler& compiler) {
  return compiler.impl_->devices;
}

Config Config::fromEnv() {
  return {.cxx = environmentText("CXX"),
          .cxxFlags = environmentText("FRIT_CXXFLAGS"),
          .debug = environmentSwitch("FRIT_DEBUG", "PYTORCH_FUSION_DEBUG").value_or(false),
          .cacheDir = environmentText("FRIT_CACHE_DIR")};
}

FusionCompiler::FusionCompiler(const Config& config) : impl_(std::make_shared<Impl>(config)) {}

std::shared_ptr<CompiledFusion> FusionCompiler::getOrCompile(const Graph& graph, Arguments inputs,
                                                             Arguments outputs) const {
  const std::vector<Argument> declared =
      inputs.size() == 0 ? declaredInputs(irOf(graph)) : std::vector<Argument>();
  if (inputs.size() == 0) inputs = declared;
  AnnotatedGraph annotated = annotate(impl_->devices, irOf(graph), inputs, outputs);
  const Digest key = annotatedKey(irOf(graph), annotated, inputs, outputs);
  const bool hasWeights =
      std::ranges::any_of(irOf(graph).inputs, [](const ir::Input& input) { return input.bound.has_value(); });
  LruCache<void>& cache = hasWeights ? *irOf(graph).fusions : impl_->fusions;
  auto compiled = std::static_pointer_cast<CompiledFusion>(cache.find(key));
  const bool isNew = !compiled;
  if (isNew) {
    annotated.graph = irOf(graph);
    annotated.graph.fusions.reset();  // or the fusion would keep itself alive
    compiled = Internals::makeFusion(std::make_unique<Fusion>(std::move(annotated)));
  }
  Internals::fusion(*compiled)
      .prepare(inputs, outputs.size() > 0 ? std::optional(outputs) : std::nullopt)
      ->settle();
  return isNew ? std::static_pointer_cast<CompiledFusion>(cache.insert(key, std::move(compiled))) : compiled;
}

void FusionCompiler::debugLaunchGraph(const Graph& graph, Arguments inputs, Arguments outputs) const {
  getOrCompile(graph, inputs, outputs)->launch(inputs, outputs);
}

bool FusionCompiler::canCompileOnCPU() const { return impl_->devices->hostCompiler().available(); }
bool FusionCompiler::canCompileOnCUDA() const { return impl_->devices->canCompileOnCuda(); }

std::shared_ptr<CompiledFusion> getOrCompile(const Graph& graph, Arguments inputs, Arguments outputs) {
  static const auto* shared = new FusionCompiler;  // never destroyed: other threads may run during exit
  return shared->getOrCompile(graph, inputs, outputs);
}

std::vector<TensorType> inferOutputs(const Graph& graph, Arguments inputs) {
  const std::vector<Argument> declared =
      inputs.size() == 0 ? declaredInputs(irOf(graph)) : std::vector<Argument>();
  if (inputs.size() == 0) inputs = declared;
  const AnnotatedGraph annotated = annotate(nullptr, irOf(graph), inputs, {});
  Cuts cuts{.guesses = true};
  const Program program =
      lowerGraph(irOf(graph), inputOperands(annotated, inputs), annotated.device.kind, &cuts);
  std::vector<TensorType> types;
  types.reserve(program.outputs.size());
  for (const StageRef& output : program.outputs)
    types.push_back({output.dtype(), cuts.open ? Shape(output.rank(), -1) : output.shape()});
  return types;
}

std::vector<std::string> opNames() {
  std::vector<std::string> names;
  for (const OpListing& op : listOps()) names.push_back(op.name);
  return names;
}

void setFuserEnabled(bool enabled) { fuserSwitch = enabled; }
bool fuserEnabled() { return environmentSwitch("FRIT_FUSER", "PYTORCH_TENSOREXPR").value_or(fuserSwitch); }

std::map<std::string, int64_t> counters() { return readCounters(); }

}  // namespace frit
