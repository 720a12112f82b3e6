#include "../../tools/tutorial/tutorial.h"

#include <algorithm>
#include <numeric>

#include "support/manual.h"
#include "te/nests.h"

namespace frit::test {
namespace {

TEST_CASE("the tutorial's code is the code that is tested") {
  checkExamples("docs/tensor-expressions.md", "tools/tutorial/tutorial.h");
}

TEST_CASE("the first example divides rows by their sums") {
  const Tensor input = Tensor::empty({64, 100}, DType::Float32);
  const Tensor output = Tensor::empty({64, 100}, DType::Float32);
  std::iota(input.data<float>(), input.data<float>() + 6400, 0.0F);
  CHECK(growthOf("kernels_launched", [&] { tutorial::rowShares(input, output); }) == 1);
  for (int k = 0; k < 6400; k += 33) {
    const int sum = k / 100 * 10000 + 4950;
    CHECK(output.data<float>()[k] == static_cast<float>(k) / static_cast<float>(sum));
  }
}

TEST_CASE("each step of the matmul gives the product") {
  const std::vector<Tensor> inputs{smallNumbers({38, 38}), smallNumbers({38, 38}, DType::Float32, 2)};
  Graph graph;
  graph.output(graph.call("aten::mm", {graph.input("a"), graph.input("b")}));
  const Tensor expected = noCompiler().getOrCompile(graph, inputs)->run(inputs)[0];
  for (const tutorial::Step& step : tutorial::matmulSteps(38, 16)) {
    const Tensor actual = smallNumbers({38, 38});
    step.kernel->launch(inputs, {actual});
    CHECK_MESSAGE(difference(actual, expected) == "", step.loops);
    CHECK((step.kernel->source().find("load<vf32>") != std::string::npos) == (step.name != "naive"));
  }
}

TEST_CASE("the custom op fuses with its neighbours") {
  const Graph graph = tutorial::graphWithCustomOp();
  const Tensor input = smallNumbers({7, 50});
  std::vector<Tensor> results;
  CHECK(growthOf("kernels_launched", [&] { results = getOrCompile(graph, {input})->run({input}); }) == 1);
  const float* x = input.data<float>();
  for (int k = 0; k < 350; ++k)
    CHECK(results[0].data<float>()[k] == std::max(x[k] - (k % 50 == 0 ? -1 : x[k - 1]), 0.0F) / 2);
  CHECK(getOrCompile(graph, {input})->source() ==
        FusionCompiler().getOrCompile(graph, {smallNumbers({9, 61})})->source());
}

TEST_CASE("the override takes float32 alone") {
  Graph graph;
  graph.output(graph.call("aten::hardsigmoid", {graph.input("x")}));
  const auto run = [&](DType dtype) {
    const Tensor input = smallNumbers({20}, dtype);
    return noCompiler().getOrCompile(graph, {input})->run({input})[0];
  };
  const Tensor expected = run(DType::Float32);
  tutorial::overrideHardsigmoid();
  CHECK(growthOf("cpu::hardsigmoid", [&] { CHECK(difference(run(DType::Float32), expected) == ""); }) == 1);
  CHECK(growthOf("cpu::hardsigmoid", [&] { run(DType::Float64); }) == 0);
}

}  // namespace
}  // namespace frit::test
