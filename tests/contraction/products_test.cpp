#include <doctest/doctest.h>
#include <omp.h>

#include "base/tensor.h"
#include "contraction/trial.h"
#include "runtime/inspect.h"
#include "support/tensors.h"

namespace frit::test {
namespace {

/// Adds a product of random sizes. At most one of them spans several blocks.
void addRandomProduct(Trial& trial) {
  Shape sizes{trial.between(1, 20), trial.between(1, 20), trial.between(1, 20)};
  sizes[trial.between(0, 2)] = trial.between(0, 2) == 0 ? trial.between(250, 600) : trial.between(1, 80);
  const int64_t rows = sizes[0], depth = sizes[1], columns = sizes[2];
  const Value left = trial.scattered({trial.between(1, 2), 1, rows, depth});
  const Value right = trial.scattered({trial.between(1, 2), depth, columns});
  trial.graph.output(trial.graph.call("aten::matmul", {left, right}));
}

Graph linearGraph() {
  Graph graph;
  graph.output(graph.call("aten::linear", {graph.input("x"), graph.input("weight")}));
  return graph;
}

std::vector<Tensor> runOnce(const Graph& graph, const std::vector<Tensor>& inputs) {
  return getOrCompile(graph, inputs)->run(inputs);
}

}  // namespace

TEST_CASE("products of random sizes and strides agree with the interpreter") {
  forEachToolchain([](const FusionCompiler& compiler, uint64_t seed) {
    const CounterDelta products("cpu::gemm");
    Trial trial(seed);
    for (int count = 0; count < 10; ++count) addRandomProduct(trial);
    // So few columns that the lanes lie along the depth, which takes two blocks.
    trial.graph.output(trial.graph.call("aten::linear", {trial.input({5, 1100}), trial.input({7, 1100})}));
    // So few rows that the right matrix is read in place, but for its ragged edge.
    trial.graph.output(trial.graph.call("aten::mm", {trial.input({7, 37}), trial.input({37, 151})}));
    trial.check(compiler);
    CHECK(products() >= 6);
  });
}

TEST_CASE("products in other dtypes agree with the interpreter") {
  for (const DType dtype : {DType::Float64, DType::BFloat16, DType::Float16, DType::Int32}) {
    Trial trial(1, dtype);
    const Value left = trial.input({19, 35});
    trial.graph.output(trial.graph.call("aten::linear", {left, trial.input({21, 35}), trial.input({21})}));
    trial.check(FusionCompiler());
  }
}

TEST_CASE("a product of many blocks is right, and the same for any number of threads") {
  const int64_t rows = 530, depth = 520, columns = 270;
  const std::vector<Tensor> inputs{ramp({rows, depth}, DType::Float32, -1, 0.02),
                                   ramp({columns, depth}, DType::Float32, -0.1, 0.002)};
  const int threads = omp_get_max_threads();
  std::vector<Tensor> results;
  for (const int count : {1, 3}) {
    omp_set_num_threads(count);
    results.push_back(FusionCompiler().getOrCompile(linearGraph(), inputs)->run(inputs)[0]);
  }
  omp_set_num_threads(threads);
  CHECK(difference(results[0], results[1], {0.0, 0.0}) == "");

  const Tensor expected = Tensor::empty({rows, columns}, DType::Float32);
  for (int64_t element = 0; element < rows * columns; ++element) {
    const float* left = inputs[0].data<float>() + element / columns * depth;
    const float* right = inputs[1].data<float>() + element % columns * depth;
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += double{left[k]} * right[k];
    expected.data<float>()[element] = static_cast<float>(sum);
  }
  CHECK(difference(results[0], expected) == "");
}

TEST_CASE("an epilogue makes no pass of its own") {
  const std::vector<std::pair<std::string, std::vector<Shape>>> workloads{
      {"linear_gelu", {{9, 40}, {33, 40}, {33}}},
      {"conv_batch_norm_relu", {{2, 8, 6, 7}, {12, 8, 3, 3}, {12}, {12}}},
      {"conv_batch_norm_relu", {{1, 16, 9, 9}, {16, 16, 3, 3}, {16}, {16}}},
      {"depthwise_hardswish", {{2, 96, 6, 7}, {96, 1, 3, 3}, {96}}},
      {"einsum_attention", {{2, 3, 20, 16}, {2, 3, 20, 16}, {2, 3, 20, 16}}}};
  const FusionCompiler compiler;
  for (const auto& workload : workloads) {
    CAPTURE(workload.first);
    Trial trial(0);
    for (const Shape& sizes : workload.second) trial.input(sizes);
    trial.graph = workloadGraph(workload.first);
    trial.check(compiler, {});
    // There is room for a batch norm's factors, but none for the sums.
    const Shape result = inferOutputs(trial.graph, trial.inputs)[0].sizes;
    CHECK(inspect(compiler, trial.graph, trial.inputs, Device::cpu(), "").workspaceBytes < 4 * numel(result));
  }
}

TEST_CASE("a check in an epilogue raises its error") {
  Graph graph;
  const Value sums = graph.call("aten::mm", {graph.input("x"), graph.input("y")});
  graph.output(
      graph.call("aten::floor_divide", {graph.call("aten::to", {sums, DType::Int32}), graph.input("z")}));
  CHECK_THROWS_WITH_AS(runOnce(graph, {ramp({8, 8}), ramp({8, 8}), ramp({8, 8}, DType::Int32)}),
                       doctest::Contains("zero"), Error);
}

TEST_CASE("bound weights are packed once, for all sizes") {
  const Tensor weight = ramp({64, 48}, DType::Float32, -48);
  Graph bound = linearGraph();
  bound.bind("weight", weight);
  const CounterDelta packed("weights_packed");
  for (const int64_t rows : {200, 200, 333}) {
    const Tensor x = ramp({rows, 48});
    CHECK(difference(runOnce(bound, {x})[0], runOnce(linearGraph(), {x, weight})[0], {0.0, 0.0}) == "");
  }
  CHECK(packed() == 1);
}

TEST_CASE("work on bound weights is folded") {
  Graph graph;
  const Value x = graph.input("x");
  graph.output(graph.call("aten::linear", {x, graph.input("weight") * 2}));
  graph.bind("weight", ramp({16, 8}, DType::Float32, 1, 0));
  const std::vector<Tensor> inputs{ramp({16, 8}, DType::Float32, 1, 0)};
  const auto fusion = getOrCompile(graph, inputs);
  const CounterDelta launched("kernels_launched");
  CHECK(valuesOf(fusion->run(inputs)[0]) == std::vector<double>(256, 16));
  CHECK(launched() == 1);
}

TEST_CASE("unbound weights are read afresh on every call") {
  const std::vector<Tensor> inputs{ramp({200, 48}, DType::Float32, 1, 0), ramp({64, 48})};
  const auto fusion = getOrCompile(linearGraph(), inputs);
  for (const double value : {1, 2}) {
    copyElements(ramp({64, 48}, DType::Float32, value, 0), inputs[1]);
    CHECK(valuesOf(fusion->run(inputs)[0]) == std::vector<double>(200 * 64, 48 * value));
  }
}

TEST_CASE("bad operands are errors that give the shapes or the position") {
  const auto fails = [](const char* op, const Shape& a, const Shape& b, std::vector<Value::Operand> more,
                        const char* message) {
    Graph graph;
    const Value x = graph.input("x"), y = graph.input("y");
    if (op == std::string("aten::einsum")) {
      more.push_back({x, y});
    } else {
      more.insert(more.begin(), {x, y});
    }
    graph.output(graph.call(op, more));
    CHECK_THROWS_WITH_AS(runOnce(graph, {ramp(a), ramp(b)}), doctest::Contains(message), Error);
  };
  fails("aten::matmul", {4, 3}, {5, 2}, {}, "cannot multiply [4, 3] by [5, 2]");
  fails("aten::conv2d", {1, 6, 8, 8}, {4, 2, 3, 3}, {std::nullopt, 1, 0, 1, 3},
        "cannot split weight [4, 2, 3, 3] into 3");
  fails("aten::conv2d", {1, 2, 2, 8}, {4, 2, 3, 3}, {}, "larger than the padded input [1, 2, 2, 8]");
  fails("aten::einsum", {4, 3}, {3, 2}, {"ij,j1->i"}, "at position 4 of \"ij,j1->i\"");
}

}  // namespace frit::test
