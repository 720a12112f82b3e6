#pragma once

#include <frit/graph.h>
#include <frit/tensor.h>

#include <concepts>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

namespace frit {

class Fusion;

/// The value of one graph input: a tensor, or a scalar for an `int`, `float` or `bool` input.
class Argument {
 public:
  Argument(Tensor tensor) : value_(std::move(tensor)) {}
  Argument(bool value) : value_(value) {}
  Argument(std::integral auto value) : value_(static_cast<int64_t>(value)) {}
  Argument(std::floating_point auto value) : value_(static_cast<double>(value)) {}
  Argument(const void*) = delete;  // a pointer would pass for a bool

 private:
  friend struct Internals;
  std::variant<Tensor, bool, int64_t, double> value_;
};

/// A view of the arguments of one call. It owns nothing, so use it only as a parameter.
class Arguments {
 public:
  Arguments() = default;
  Arguments(std::initializer_list<Argument> list) : Arguments(list.begin(), nullptr, list.size()) {}
  Arguments(const std::vector<Argument>& list) : Arguments(list.data(), nullptr, list.size()) {}
  Arguments(const std::vector<Tensor>& list) : Arguments(nullptr, list.data(), list.size()) {}

  size_t size() const { return size_; }

 private:
  friend struct Internals;
  Arguments(const Argument* mixed, const Tensor* tensors, size_t size)
      : mixed_(mixed), tensors_(tensors), size_(size) {}

  const Argument* mixed_ = nullptr;
  const Tensor* tensors_ = nullptr;
  size_t size_ = 0;
};

struct FRIT_API Config {
  std::string cxx;       ///< The host compiler with any arguments. Empty: g++, then clang++.
  std::string cxxFlags;  ///< Added after the default flags.
  bool debug = false;    ///< Print each kernel's source, command and disassembly on stderr.
  std::string cacheDir;  ///< The disk cache. Empty: $XDG_CACHE_HOME/frit.

  /// Reads CXX, FRIT_CXXFLAGS, FRIT_DEBUG and FRIT_CACHE_DIR.
  static Config fromEnv();
};

/// A graph compiled for given dtypes, ranks and a device. It takes any sizes and strides.
class FRIT_API CompiledFusion {
 public:
  /// Writes the results into `outputs`. On CUDA the work is queued on `stream`, a `cudaStream_t`.
  void launch(Arguments inputs, Arguments outputs, void* stream = nullptr) const;
  /// Returns the results in new contiguous tensors.
  std::vector<Tensor> run(Arguments inputs, void* stream = nullptr) const;

  /// The generated kernels, for the example tensors that this fusion was first compiled with.
  std::string source() const;
  /// The fusion groups for those examples, and why each ends.
  std::string explain() const;

  ~CompiledFusion();

 private:
  friend struct Internals;
  explicit CompiledFusion(std::unique_ptr<Fusion> fusion);

  std::unique_ptr<Fusion> fusion_;
};

/// Compiles graphs, and caches the results. Copies share the caches.
class FRIT_API FusionCompiler {
 public:
  explicit FusionCompiler(const Config& config);
  FusionCompiler() : FusionCompiler(Config::fromEnv()) {}

  /// The tensors are examples: nothing runs. `inputs` may be left out if the graph's input types are
  /// complete. The same graph, device, dtypes, ranks and contiguity give the same pointer.
  std::shared_ptr<CompiledFusion> getOrCompile(const Graph& graph, Arguments inputs = {},
                                               Arguments outputs = {}) const;
  /// Compiles and launches in one step.
  void debugLaunchGraph(const Graph& graph, Arguments inputs, Arguments outputs) const;

  /// False where CPU graphs would run on the interpreter.
  bool canCompileOnCPU() const;
  bool canCompileOnCUDA() const;

 private:
  friend struct Internals;
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

/// FusionCompiler::getOrCompile on a compiler that the whole process shares.
FRIT_API std::shared_ptr<CompiledFusion> getOrCompile(const Graph& graph, Arguments inputs = {},
                                                      Arguments outputs = {});

struct TensorType {
  DType dtype;
  std::vector<int64_t> sizes;
};

/// What the graph would return. It throws where getOrCompile would refuse the graph, but compiles nothing.
/// All sizes are -1 if a size or a choice in the graph depends on data.
FRIT_API std::vector<TensorType> inferOutputs(const Graph& graph, Arguments inputs = {});
/// The names of the ops that graphs can hold, such as "aten::add". In-place forms are not listed.
FRIT_API std::vector<std::string> opNames();

/// With fusion off, later compilations give each op kernels of its own. FRIT_FUSER, when set, wins.
FRIT_API void setFuserEnabled(bool enabled);
FRIT_API bool fuserEnabled();

/// Starts the sequence of random numbers anew. A process starts with the seed 0.
FRIT_API void setSeed(uint64_t seed);
/// A call that is running a loop calls `check` about ten times a second. If that throws, so does the call.
FRIT_API void setInterruptCheck(void (*check)());

/// Counts of events in this process, such as "compiler_runs" and "kernels_launched".
FRIT_API std::map<std::string, int64_t> counters();

}  // namespace frit
