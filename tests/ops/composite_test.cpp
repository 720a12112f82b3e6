// What the fixtures cannot see of reductions and contractions: their messages, and the form of their stages.
#include <doctest/doctest.h>

#include <algorithm>

#include "lower/lower_graph.h"

namespace frit::test {
namespace {

using Inputs = std::vector<Value>;
using Build = std::function<Value(Graph&, const Inputs&)>;

Program lowerOnShapes(const std::vector<Shape>& shapes, const Build& build,
                      Device::Kind device = Device::CPU) {
  Graph graph;
  Inputs inputs;
  std::vector<Operand> arguments;
  for (const Shape& shape : shapes) {
    const auto position = static_cast<int>(inputs.size());
    inputs.push_back(graph.input("x" + std::to_string(position)));
    arguments.emplace_back(inputStage(position, DType::Float32, shape, contiguousStrides(shape)));
  }
  graph.output(build(graph, inputs));
  return lowerGraph(irOf(graph), arguments, device);
}

/// Calls `op` on the inputs and then `options`.
Build withOptions(const char* op, std::vector<Value::Operand> options = {}) {
  return [op, options = std::move(options)](Graph& graph, const Inputs& inputs) {
    std::vector<Value::Operand> operands(inputs.begin(), inputs.end());
    operands.insert(operands.end(), options.begin(), options.end());
    return graph.call(op, operands);
  };
}

Build einsumOf(const char* equation) {
  return [equation](Graph& graph, const Inputs& inputs) {
    return graph.call("aten::einsum", {equation, inputs});
  };
}

std::vector<StageRef> contractionsOf(const Program& program) {
  std::vector<StageRef> stages = program.stages();
  std::erase_if(stages, [](const StageRef& stage) { return !stage->contraction; });
  return stages;
}

TEST_CASE("errors give the shapes, or the position in an equation") {
  struct Case {
    std::vector<Shape> shapes;
    Build build;
    const char* message;
  };
  const std::vector<Shape> matrices = {{2, 3}, {3, 4}};
  const std::vector<Case> cases = {
      {{{2, 3}}, withOptions("aten::amax", {{1, -1}}), "dimension 1 appears twice in [1, -1]"},
      {{{2, 0}}, withOptions("aten::argmax", {1}), "cannot reduce an empty dimension of [2, 0]"},
      {{{2, 3}, {4, 5}}, withOptions("aten::matmul"), "cannot multiply [2, 3] by [4, 5]"},
      {{{1, 4, 5}, {3, 2, 1}},
       withOptions("aten::conv1d", {std::nullopt, 1, 0, 1, 2}),
       "cannot split weight [3, 2, 1] into 2 groups"},
      {{{1, 1, 5}, {1, 1, 6}},
       withOptions("aten::conv1d"),
       "[1, 1, 6] is larger than the padded input [1, 1, 5]"},
      {{{1, 2, 2}}, withOptions("aten::max_pool2d", {3}), "[3, 3] is larger than the padded input [1, 2, 2]"},
      {matrices, einsumOf("ij,j?"), "expected a letter or \"...\" at position 4"},
      {matrices, einsumOf("ij,jkl"), "position 3 of \"ij,jkl\" do not fit shape [3, 4]"},
      {matrices, einsumOf("ij,jk->iz"), "'z' at position 8"},
  };
  for (const Case& bad : cases) {
    std::string message;
    try {
      lowerOnShapes(bad.shapes, bad.build);
    } catch (const Error& error) {
      message = error.what();
    }
    CHECK_MESSAGE(message.find(bad.message) != std::string::npos, message);
  }
}

TEST_CASE("the override of einsum takes contractions, and declines the rest") {
  const std::vector<Shape> shapes = {{6, 7}, {7, 8}};
  CHECK(lowerOnShapes(shapes, einsumOf("ij,jk")).counters == std::vector<std::string>{"cpu::einsum"});
  CHECK(lowerOnShapes(shapes, einsumOf("ij,jk"), Device::CUDA).counters ==
        std::vector<std::string>{"cuda::einsum"});
  CHECK(lowerOnShapes(shapes, einsumOf("ij,jk->ijk")).counters.empty());
  CHECK(lowerOnShapes({{6, 6}}, einsumOf("ii")).counters.empty());
}

TEST_CASE("einsum multiplies a chain from the end that has a vector") {
  const auto stages = contractionsOf(lowerOnShapes({{50, 60}, {60, 70}, {70}}, einsumOf("ij,jk,k")));
  REQUIRE(stages.size() == 2);
  CHECK(stages[0]->domain == Shape{60, 70});
  CHECK(stages[1]->domain == Shape{50, 60});
}

TEST_CASE("groups, strides and shared heads leave the indices of a contraction affine") {
  const auto checkAffine = [](const std::vector<Shape>& shapes, const Build& build, size_t count) {
    const auto stages = contractionsOf(lowerOnShapes(shapes, build));
    CHECK(stages.size() == count);
    for (const StageRef& stage : stages) {
      for (const Node* node : nodesOf(*stage)) CHECK(std::ranges::all_of(node->indices, &Index::isAffine));
    }
  };
  const auto none = std::nullopt;
  checkAffine({{2, 8, 9, 9}, {6, 4, 3, 3}}, withOptions("aten::conv2d", {none, 2, 1, 2, 2}), 1);
  checkAffine({{2, 10, 9, 9}, {10, 3, 3, 3}}, withOptions("aten::conv_transpose2d", {none, 2, 1, 1, 2}), 4);
  checkAffine({{6, 5, 8}, {2, 7, 8}, {2, 7, 8}},
              withOptions("aten::scaled_dot_product_attention", {none, 0.0, true, none, true}), 2);
}

}  // namespace
}  // namespace frit::test
