#include "contraction/trial.h"

#include <doctest/doctest.h>

#include <cstdlib>

#include "base/tensor.h"
#include "interp/interpreter.h"
#include "lower/lower_graph.h"

namespace frit::test {

void forEachToolchain(void (*check)(const FusionCompiler&, uint64_t)) {
  static const std::vector<FusionCompiler> compilers = [] {
    std::vector<Config> configs(2, Config::fromEnv());
    configs[1].cxx = "clang++";
    configs[1].cxxFlags = "";
#ifdef __x86_64__
    configs.emplace_back(Config::fromEnv()).cxxFlags += " -march=x86-64";
    if (__builtin_cpu_supports("avx512f"))
      configs.emplace_back(Config::fromEnv()).cxxFlags += " -march=x86-64-v3";
#endif
    return std::vector<FusionCompiler>(configs.begin(), configs.end());
  }();
  const char* first = std::getenv("FRIT_TEST_SEED");
  for (size_t toolchain = 0; toolchain < compilers.size(); ++toolchain) {
    CAPTURE(toolchain);
    check(compilers[toolchain], (first != nullptr ? std::stoull(first) : 0) + toolchain);
  }
}

Value Trial::input(const Shape& sizes, const Shape& strides) {
  const Tensor dense = Tensor::empty(sizes, dtype_);
  for (int64_t k = 0, count = dense.numel(); k < count; ++k)
    writeElement(dense.data(), dtype_, k, convert(Scalar::ofInteger(between(-2, 2)), DType::Int64, dtype_));
  inputs.push_back(guarded_.emplace_back(sizes, strides, dtype_).tensor());
  copyElements(dense, inputs.back());
  return graph.input("x" + std::to_string(guarded_.size()));
}

Value Trial::scattered(const Shape& sizes) {
  Shape order = contiguousStrides(sizes);
  Shape padded = sizes;
  const bool permutes = between(0, 1) == 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (permutes) order[dim] = between(1, 1000);
    padded[dim] += between(0, 3) / 3;
  }
  Shape strides = denseStrides(padded, order);
  const int64_t step = between(0, 5) == 0 ? between(2, 3) : 1;
  for (int64_t& stride : strides) stride *= step;
  return input(sizes, strides);
}

Value Trial::weight(const Shape& sizes) {
  const Value value = input(sizes);
  graph.bind("x" + std::to_string(guarded_.size()), inputs.back());
  inputs.pop_back();
  return value;
}

void Trial::check(const FusionCompiler& compiler, const Tolerance& tolerance) const {
  std::string layouts;
  std::vector<Operand> operands;
  for (const Tensor& input : inputs) {
    layouts += name(input.dtype()) + str(input.sizes()) + " strides " + str(input.strides()) + "\n";
    operands.emplace_back(
        inputStage(static_cast<int>(operands.size()), input.dtype(), input.sizes(), input.strides()));
  }
  INFO(layouts, graph.str());
  const std::vector<Tensor> expected = interpret(lowerGraph(irOf(graph), operands, Device::CPU), inputs);
  std::vector<GuardedTensor> guarded;
  std::vector<Tensor> outputs;
  for (const Tensor& output : expected)
    outputs.push_back(guarded.emplace_back(output.sizes(), output.strides(), output.dtype()).tensor());
  compiler.debugLaunchGraph(graph, inputs, outputs);
  for (size_t output = 0; output < outputs.size(); ++output) {
    CAPTURE(output);
    CHECK(difference(outputs[output], expected[output], tolerance) == "");
    CHECK(guarded[output].intact());
  }
}

}  // namespace frit::test
