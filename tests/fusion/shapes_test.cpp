// Kinds of loop that random graphs seldom reach, against the interpreter.
#include <doctest/doctest.h>

#include "support/random_graph.h"
#include "support/tensors.h"

namespace frit::test {

TEST_CASE("rows that go through a transposed tile agree with the interpreter") {
  const FusionCompiler interpreter(Config{.cxx = "no-such-compiler", .cacheDir = "/dev/null"});
  Graph graph;
  const Value x = graph.input("x");
  graph.output(graph.call("aten::cumsum", {x, -1}));
  graph.output(x - graph.call("aten::amax", {graph.call("aten::neg", {x}), {-1}, true}));
  for (const DType dtype : {DType::Float32, DType::Int16, DType::Float64}) {
    for (const std::vector<int64_t>& sizes :
         {std::vector<int64_t>{1031, 5}, {577, 9}, {3, 67, 23}, {19, 261}}) {
      CAPTURE(sizes.back());
      const Tensor data = ramp(sizes, dtype, -40, 1);
      const std::vector<Tensor> expected = interpreter.getOrCompile(graph, {data})->run({data});
      const GuardedTensor sums(sizes, data.strides(), expected[0].dtype());
      const GuardedTensor shifted(sizes, data.strides(), dtype);
      getOrCompile(graph, {data})->launch({data}, {sums.tensor(), shifted.tensor()});
      CHECK(difference(sums.tensor(), expected[0], {0.0, 0.0}) == "");
      CHECK(difference(shifted.tensor(), expected[1], {0.0, 0.0}) == "");
      CHECK((sums.intact() && shifted.intact()));
    }
  }
  CHECK(getOrCompile(graph, {ramp({1031, 5})})->source().find("transposeTile<true>(") != std::string::npos);
}

TEST_CASE("a transposed tile serves all the rows that share it") {
  const FusionCompiler interpreter(Config{.cxx = "no-such-compiler", .cacheDir = "/dev/null"});
  Graph graph;
  const Value a = graph.input("a"), b = graph.input("b");
  graph.output(graph.call("aten::sum", {graph.call("aten::abs", {a - b}), {-1}}));
  // The second differs between the planes of rows, and the third between all rows.
  for (const std::vector<int64_t>& sizes :
       {std::vector<int64_t>{1, 1, 150, 9}, {2, 1, 150, 9}, {2, 70, 150, 9}}) {
    const std::vector<Tensor> inputs{ramp({2, 70, 1, 9}, DType::Float32, 0, 2),
                                     ramp(sizes, DType::Float32, -40, 1)};
    const auto fusion = getOrCompile(graph, inputs);
    CHECK(difference(fusion->run(inputs)[0], interpreter.getOrCompile(graph, inputs)->run(inputs)[0],
                     {0.0, 0.0}) == "");
    CHECK(fusion->source().find("transposeTile(") != std::string::npos);
  }
}

}  // namespace frit::test
