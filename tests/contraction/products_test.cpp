#include <doctest/doctest.h>
#include <fmt/core.h>
#include <omp.h>

#include <cmath>

#include "base/tensor.h"
#include "contraction/trial.h"
#include "runtime/reports/inspect.h"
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

TEST_CASE("a narrow weight is dequantized as it is packed, and never kept wide") {
  forEachToolchain([](const FusionCompiler& compiler, uint64_t seed) {
    const int64_t columns = 70 + static_cast<int64_t>(seed % 4), depth = 300;
    Graph graph;
    const Value x = graph.input("x"), wide = graph.call("aten::to", {graph.input("weight"), DType::Float32});
    graph.output(graph.call("aten::linear", {x, wide * graph.input("scale")}));
    graph.bind("weight", ramp({columns, depth}, DType::Int8, -48));
    graph.bind("scale", ramp({columns, 1}, DType::Float32, -2, 0.25));
    for (const int64_t rows : {1, 7, 100}) {
      const std::vector<Tensor> inputs{ramp({rows, depth}, DType::Float32, -48)};
      const CounterDelta launched("kernels_launched"), packed("weights_packed");
      const Tensor result = compiler.getOrCompile(graph, inputs)->run(inputs)[0];
      CHECK(launched() == 1);
      CHECK(packed() == 0);
      CHECK(difference(result, interpreting().getOrCompile(graph, inputs)->run(inputs)[0]) == "");
      const Inspection plan = inspect(compiler, graph, inputs, Device::cpu(), "");
      CHECK(plan.workspaceBytes == 0);
      CHECK(plan.groups.find(fmt::format("int8[{}, {}]", columns, depth)) != std::string::npos);
    }
  });
}

TEST_CASE("a cheap formula before a product makes no pass of its own") {
  forEachToolchain([](const FusionCompiler& compiler, uint64_t seed) {
    Trial trial(seed);
    const Value left = trial.graph.call("aten::relu", {trial.scattered({2, trial.between(20, 90), 210})});
    trial.graph.output(
        trial.graph.call("aten::matmul", {left, trial.scattered({210, trial.between(17, 90)}) * 2}));
    const CounterDelta launched("kernels_launched"), products("cpu::gemm");
    trial.check(compiler);
    CHECK(launched() == 1);
    CHECK(products() == 1);
  });
}

TEST_CASE("a large product keeps infinities and NaN where they belong, and all of a float's digits") {
  const int64_t side = 70;
  const Tensor x = ramp({side, side}, DType::Float32, 1.0000001, 1e-3),
               identity = ramp({side, side}, DType::Float32, 0, 0);
  for (int64_t k = 0; k < side; ++k) identity.data<float>()[k * (side + 1)] = 1;
  CHECK(difference(runOnce(linearGraph(), {x, identity})[0], x, {0.0, 0.0}) == "");
  CHECK(difference(runOnce(linearGraph(), {identity, x})[0], viewOf(x, {side, side}, {1, side}),
                   {0.0, 0.0}) == "");

  const std::vector<Tensor> inputs{x, ramp({side, side}, DType::Float32, 0.37, 0.01)};
  x.data<float>()[3] = INFINITY;
  x.data<float>()[40 * side + 69] = NAN;
  inputs[1].data<float>()[50 * side] = -INFINITY;
  CHECK(difference(runOnce(linearGraph(), inputs)[0],
                   interpreting().getOrCompile(linearGraph(), inputs)->run(inputs)[0]) == "");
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
