// What launch and run accept, and what they refuse.
#include <doctest/doctest.h>

#include "support/tensors.h"

namespace frit::test {
namespace {

using doctest::Contains;
using Values = std::vector<double>;

/// x * y + 1.
Graph multiplyAdd() {
  Graph graph;
  const Value x = graph.input("x");
  const Value y = graph.input("y");
  graph.output(x * y + 1.0);
  return graph;
}

Graph oneOp(const std::string& op, bool binary) {
  Graph graph;
  const Value x = graph.input("x");
  graph.output(binary ? graph.call(op, {x, graph.input("y")}) : graph.call(op, {x}));
  return graph;
}

}  // namespace

TEST_CASE("launch writes the caller's memory, and run allocates") {
  const Tensor a = ramp({2, 3});
  const Tensor b = viewOf(ramp({6}), {2, 3}, {1, 2});
  const Tensor out = Tensor::empty({2, 3}, DType::Float32);
  const auto fusion = getOrCompile(multiplyAdd(), {a, b}, {out});
  fusion->launch({a, b}, {out});
  CHECK(valuesOf(out) == Values{1, 3, 9, 4, 13, 26});
  CHECK(valuesOf(fusion->run(std::vector<Tensor>{b, ramp({1, 3})})[0]) == Values{1, 3, 9, 1, 4, 11});
  CHECK(fusion->run({ramp({0, 3}), ramp({1, 1})})[0].sizes() == std::vector<int64_t>{0, 3});
}

TEST_CASE("bad arguments are named, and leave the outputs alone") {
  const Tensor a = ramp({4, 3});
  const Tensor out = ramp({4, 3});
  const auto fusion = getOrCompile(multiplyAdd(), {a, a});
  CHECK_THROWS_WITH_AS(fusion->launch({a}, {out}), Contains("2 inputs, but 1 was given"), Error);
  CHECK_THROWS_WITH_AS(fusion->launch({a, a}, {out, out}), Contains("1 output, but 2 were given"), Error);
  CHECK_THROWS_WITH_AS(fusion->launch({a, ramp({4, 3}, DType::Int32)}, {out}),
                       Contains("input %y is compiled as a rank-2 float32 tensor, but a rank-2 int32"),
                       Error);
  CHECK_THROWS_WITH_AS(fusion->launch({a, ramp({3})}, {out}), Contains("rank-1"), Error);
  CHECK_THROWS_WITH_AS(fusion->launch({a, 2.0}, {out}), Contains("a float was given"), Error);
  CHECK_THROWS_WITH_AS(fusion->launch({a, ramp({4, 5})}, {out}),
                       Contains("aten::mul (%2): cannot broadcast [4, 3] with [4, 5]"), Error);
  CHECK_THROWS_WITH_AS(fusion->launch({a, a}, {ramp({3, 4})}),
                       Contains("output 0 must be float32 [4, 3], but it is float32 [3, 4]"), Error);
  CHECK_THROWS_WITH_AS(fusion->launch({a, a}, {1}), Contains("output 0 must be a tensor"), Error);
  CHECK_THROWS_WITH_AS(fusion->launch({a, a}, {viewOf(out, {4, 3}, {0, 1})}), Contains("overlap"), Error);
  CHECK_THROWS_WITH_AS(fusion->launch({a, a}, {viewOf(out, {4, 3}, {2, 1})}), Contains("overlap"), Error);
  const Tensor elsewhere = Tensor::wrap(a.data(), {4, 3}, {3, 1}, DType::Float32, Device::cuda());
  CHECK_THROWS_WITH_AS(fusion->launch({a, elsewhere}, {out}), Contains("input %y is on cuda:0"), Error);
  CHECK_THROWS_WITH_AS(getOrCompile(multiplyAdd()), Contains("example inputs are needed"), Error);
  CHECK_THROWS_AS(a.data<int32_t>(), Error);
  CHECK(valuesOf(out) == valuesOf(a));
}

TEST_CASE("an output may share memory with an input") {
  const auto fusion = getOrCompile(multiplyAdd(), {ramp({2, 2}), ramp({2, 2})});
  Tensor a = ramp({2, 2});
  const CounterDelta launched("kernels_launched");
  fusion->launch({a, a}, {a});
  CHECK(valuesOf(a) == Values{1, 2, 5, 10});
  CHECK(launched() == 1);

  a = ramp({2, 2});
  fusion->launch({a, a}, {viewOf(a, {2, 2}, {1, 2})});
  CHECK(valuesOf(a) == Values{1, 5, 2, 10});

  a = ramp({41});
  fusion->launch({viewOf(a, {1, 40}, {40, 1}), ramp({1, 1}, DType::Float32, 2)},
                 {viewOf(a, {1, 40}, {40, 1}, 1)});
  CHECK(valuesOf(viewOf(a, {40}, {1}, 1)) == valuesOf(ramp({40}, DType::Float32, 1, 2)));
}

TEST_CASE("outputs may interleave, but not overlap") {
  Graph graph;
  const Value x = graph.input("x");
  graph.output(x + 1);
  graph.output(-x);
  const Tensor a = ramp({3});
  const Tensor both = ramp({6});
  const auto fusion = getOrCompile(graph, {a});
  fusion->launch({a}, {viewOf(both, {3}, {2}), viewOf(both, {3}, {2}, 1)});
  CHECK(valuesOf(both) == Values{1, 0, 2, -1, 3, -2});
  CHECK_THROWS_WITH_AS(fusion->launch({a}, {viewOf(both, {3}, {2}), viewOf(both, {3}, {1}, 2)}),
                       Contains("output 1 is written, and overlaps output 0"), Error);
}

TEST_CASE("a mutated input is updated, and may not overlap another") {
  const Tensor a = ramp({4});
  const auto fusion = getOrCompile(oneOp("aten::add_", true), {a, ramp({4})});
  CHECK(valuesOf(fusion->run({a, ramp({4})})[0]) == Values{0, 2, 4, 6});
  CHECK(valuesOf(a) == Values{0, 2, 4, 6});
  CHECK_THROWS_WITH_AS(fusion->run({viewOf(a, {3}, {1}), viewOf(a, {3}, {1}, 1)}),
                       Contains("input %x is written, and overlaps input %y"), Error);
}

TEST_CASE("a read-only tensor may be read, but not written") {
  const Tensor fixed = ramp({4}).asReadOnly();
  const auto fusion = getOrCompile(oneOp("aten::add_", true), {ramp({4}), fixed});
  CHECK(valuesOf(fusion->run({ramp({4}), fixed})[0]) == Values{0, 2, 4, 6});
  CHECK(valuesOf(fusion->run({ramp({4}), ramp({4})})[0]) == Values{0, 2, 4, 6});
  CHECK_THROWS_WITH_AS(fusion->run({fixed, ramp({4})}), Contains("input %x is written, but it is read-only"),
                       Error);
  CHECK_THROWS_WITH_AS(fusion->launch({ramp({4}), ramp({4})}, {fixed}), Contains("output 0 is written"),
                       Error);
  CHECK(valuesOf(fixed) == Values{0, 1, 2, 3});
}

TEST_CASE("a new float neither plans nor compiles, and a new int does not compile") {
  Graph graph;
  const Value x = graph.input("x");
  const Value scale = graph.floatInput("scale");
  const Value shift = graph.intInput("shift");
  graph.output(x * scale + shift);
  const Tensor a = ramp({3});
  const auto fusion = getOrCompile(graph, {a, 2.0, 1});
  const CounterDelta plans("plans");
  const CounterDelta compiled("kernels_compiled");
  const CounterDelta hits("disk_cache_hits");
  CHECK(valuesOf(fusion->run({a, 0.5, 1})[0]) == Values{1, 1.5, 2});
  CHECK(valuesOf(fusion->run({a, 3, 1})[0]) == Values{1, 4, 7});
  CHECK(plans() == 0);
  CHECK(valuesOf(fusion->run({a, 1.0, -7})[0]) == Values{-7, -6, -5});
  CHECK(compiled() + hits() == 0);
  CHECK_THROWS_WITH_AS(fusion->run({a, 1.0, 1.5}), Contains("%shift"), Error);
}

TEST_CASE("a plan that depends on a float serves only that value") {
  Graph graph;
  graph.output(graph.call("aten::arange", {graph.floatInput("end")}));
  const auto fusion = getOrCompile(graph, {2.5});
  CHECK(valuesOf(fusion->run({2.5})[0]) == Values{0, 1, 2});
  CHECK(valuesOf(fusion->run({1.5})[0]) == Values{0, 1});
}

TEST_CASE("a kernel's failed check names its op") {
  const Graph divide = Graph::parse(
      "graph(%a : Tensor, %b : Tensor):\n  %c : Tensor = aten::floor_divide(%a, %b)\n  return (%c)\n");
  const Tensor positive = ramp({19}, DType::Int32, 1);
  const auto fusion = getOrCompile(divide, {positive, positive});
  CHECK(valuesOf(fusion->run({positive, positive})[0]) == Values(19, 1));
  CHECK_THROWS_WITH_AS(fusion->run({positive, ramp({19}, DType::Int32, -18)}),
                       Contains("aten::floor_divide (line 2): "), Error);

  const Tensor table = ramp({5, 4});
  const auto lookup = getOrCompile(oneOp("aten::embedding", true), {table, ramp({2}, DType::Int64)});
  for (const double first : {-1.0, 4.0, 1e15}) {
    CHECK_THROWS_WITH_AS(lookup->run({table, ramp({2}, DType::Int64, first)}),
                         Contains("aten::embedding: index out of range"), Error);
  }
  CHECK_THROWS_AS(lookup->run({ramp({0, 4}), ramp({2}, DType::Int64)}), Error);
}

TEST_CASE("offsets past 2^31 elements are right") {
  // Untouched pages take no memory.
  const int64_t stride = (int64_t{1} << 30) + 5;
  const Tensor huge = Tensor::empty({3 * stride}, DType::UInt8);
  const Tensor rows = viewOf(huge, {3, 20}, {stride, 1});
  getOrCompile(oneOp("aten::clone", false), {ramp({3, 20}, DType::UInt8)})
      ->launch({ramp({3, 20}, DType::UInt8)}, {rows});
  CHECK(huge.data<uint8_t>()[2 * stride + 19] == 59);

  Graph graph;
  const Value x = graph.input("x");
  graph.output(graph.call("aten::gather", {x, 0, graph.input("index")}));
  const Tensor index = ramp({1, 20}, DType::Int64, 2, 0);
  CHECK(valuesOf(getOrCompile(graph, {rows, index})->run({rows, index})[0]) ==
        valuesOf(ramp({20}, DType::UInt8, 40)));
}

TEST_CASE("without a compiler, graphs run on the interpreter") {
  const FusionCompiler compiler(Config{.cxx = "no-such-compiler", .cacheDir = "/dev/null"});
  CHECK_FALSE(compiler.canCompileOnCPU());
  const CounterDelta interpreted("interpreted");
  const Tensor a = ramp({4});
  const Tensor out = ramp({4});
  compiler.debugLaunchGraph(oneOp("aten::mul_", true), {a, ramp({4})}, {out});
  CHECK(valuesOf(a) == Values{0, 1, 4, 9});
  CHECK(valuesOf(out) == valuesOf(a));
  CHECK(interpreted() == 1);
}

TEST_CASE("what depends only on bound tensors is folded") {
  Graph graph;
  const Value x = graph.input("x");
  graph.output(x + graph.call("aten::cumsum", {graph.input("weight"), 0}));
  for (const int64_t size : {int64_t{7}, int64_t{600'000}}) {
    Graph bound = graph;
    bound.bind("weight", ramp({size}, DType::Float32, 1, 0));
    const auto fusion = getOrCompile(bound, {ramp({1, 1})});
    const CounterDelta launched("kernels_launched");
    CHECK(valuesOf(fusion->run({ramp({1, 1})})[0]).back() == static_cast<double>(size));
    CHECK(valuesOf(fusion->run({ramp({2, 1})})[0]).back() == static_cast<double>(size + 1));
    CHECK(launched() == 2);
  }
}

}  // namespace frit::test
