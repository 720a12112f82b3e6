// The examples in the README and in docs/cpp-api.md.
#include "support/manual.h"

#include <doctest/doctest.h>

#include <fstream>

#include "support/tensors.h"

namespace frit::test {
namespace {

TEST_CASE("the manual's code is the code that is tested") {
  checkExamples("docs/cpp-api.md", "tests/runtime/manual_test.cpp");
  checkExamples("README.md", "tests/runtime/manual_test.cpp");
}

TEST_CASE("the README's example runs") {
  const Tensor a = ramp({3}, DType::Float32, -2);
  const Tensor b = ramp({3}, DType::Float32, 2);
  frit::Graph graph;
  frit::Value x = graph.input("x"), y = graph.input("y");
  graph.output(graph.call("aten::relu", {x * y + 1.0}));

  std::vector<frit::Tensor> results = frit::getOrCompile(graph, {a, b})->run({a, b});  // one kernel
  CHECK(valuesOf(results[0]) == std::vector<double>{0, 0, 1});
}

TEST_CASE("the manual's first example is one kernel") {
  frit::Graph graph;
  frit::Value x = graph.input("x"), y = graph.input("y");
  graph.output(graph.call("aten::relu", {x * y + 1.0}));

  std::vector<float> values{1, -2, 3, -4, 5, -6};
  auto a = frit::Tensor::wrap(values.data(), {2, 3}, {3, 1}, frit::DType::Float32);
  auto b = frit::Tensor::wrap(values.data(), {3}, {1}, frit::DType::Float32);
  auto out = frit::Tensor::empty({2, 3}, frit::DType::Float32);

  frit::FusionCompiler compiler;
  std::shared_ptr<frit::CompiledFusion> fusion = compiler.getOrCompile(graph, {a, b}, {out});
  fusion->launch({a, b}, {out});  // one kernel: out is 2, 5, 10, 0, 0, 0
  CHECK(valuesOf(out) == std::vector<double>{2, 5, 10, 0, 0, 0});

  const int64_t before = frit::counters()["kernels_launched"];
  fusion->launch({a, b}, {out});
  const int64_t kernels = frit::counters()["kernels_launched"] - before;  // 1
  CHECK(kernels == 1);
}

TEST_CASE("the manual builds a graph with a scalar, a list and several results") {
  const Tensor a = ramp({2, 3});
  frit::Graph graph;
  frit::Value x = graph.input("x");
  frit::Value scaled = x * graph.floatInput("scale");
  graph.output(graph.call("aten::sum", {scaled, {0, 1}, true}));
  graph.output(graph.call("aten::max", {scaled, 1}, 2)[1]);  // the indices

  std::vector<frit::Tensor> results = frit::getOrCompile(graph, {a, 2.0})->run({a, 0.5});
  CHECK(valuesOf(results[0]) == std::vector<double>{7.5});
  CHECK(valuesOf(results[1]) == std::vector<double>{2, 2});
}

TEST_CASE("the manual runs a model from its files") {
  const TemporaryFolder temporary;
  const std::string& folder = temporary.path();
  std::ofstream(folder + "/graph.ir")
      << "graph(%x : Tensor, %gain : Tensor):\n  %y : Tensor = aten::mul(%x, %gain)\n  return (%y)\n";
  saveSafetensors(folder + "/weights.safetensors", {{"gain", ramp({3}, DType::Float32, 2)}});
  saveNpy(folder + "/input.npy", ramp({3}));

  const frit::Graph model = frit::Graph::load(folder);
  frit::Tensor input = frit::loadNpy(folder + "/input.npy");
  frit::saveNpy(folder + "/output.npy", frit::getOrCompile(model, {input})->run({input})[0]);
  CHECK(valuesOf(loadNpy(folder + "/output.npy")) == std::vector<double>{0, 3, 8});
}

}  // namespace
}  // namespace frit::test
