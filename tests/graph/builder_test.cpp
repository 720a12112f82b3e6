#include <algorithm>
#include <cstring>
#include <random>

#include "base/tensor.h"
#include "helpers.h"

namespace frit::test {
namespace {

TEST_CASE("operators build what PyTorch's do") {
  Graph graph;
  const Value x = graph.input("x", DType::Float32, {2, 3});
  const Value rate = graph.floatInput("rate");
  const Value scaled = (1 - rate) * x;
  graph.output(0.5 < 2 / (1.5 - -scaled));
  CHECK(reparse(graph).str() == R"(graph(%x : Float(2, 3, strides=[3, 1], requires_grad=0, device=cpu),
      %rate : float):
  %2 : int = prim::Constant[value=1]()
  %3 : Scalar = aten::sub(%2, %rate)
  %4 : Tensor = aten::mul(%x, %3)
  %5 : Tensor = aten::neg(%4)
  %6 : float = prim::Constant[value=1.5]()
  %7 : int = prim::Constant[value=1]()
  %8 : Tensor = aten::rsub(%5, %6, %7)
  %9 : Tensor = aten::reciprocal(%8)
  %10 : int = prim::Constant[value=2]()
  %11 : Tensor = aten::mul(%9, %10)
  %12 : float = prim::Constant[value=0.5]()
  %13 : Tensor = aten::gt(%11, %12)
  return (%13)
)");
}

TEST_CASE("every kind of operand") {
  Graph graph;
  const Value x = graph.input("x");
  const std::vector<Value> results = graph.call(
      "my::op",
      {{x, std::nullopt}, std::vector{x}, Shape{0}, {}, true, "a\"\n\xC3\xA9", DType::BFloat16, 2.0F}, 2);
  graph.output(results[1]);
  CHECK(reparse(graph).str() == R"(graph(%x : Tensor):
  %1 : NoneType = prim::Constant()
  %2 : Tensor?[] = prim::ListConstruct(%x, %1)
  %3 : Tensor[] = prim::ListConstruct(%x)
  %4 : int = prim::Constant[value=0]()
  %5 : int[] = prim::ListConstruct(%4)
  %6 : int[] = prim::ListConstruct()
  %7 : bool = prim::Constant[value=1]()
  %8 : str = prim::Constant[value="a\"\n\303\251"]()
  %9 : int = prim::Constant[value=15]()
  %10 : float = prim::Constant[value=2.]()
  %11 : Tensor, %12 : Tensor = my::op(%2, %3, %5, %6, %7, %8, %9, %10)
  return (%12)
)");
  CHECK(locate(irOf(graph), irOf(graph).body.nodes.back()) == "my::op (%11)");
}

TEST_CASE("tensor constants keep every bit") {
  std::mt19937_64 random(1);
  for (const DType dtype :
       {DType::Int8, DType::Int64, DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
    for (const Shape& sizes : {Shape{}, Shape{1, 1}, Shape{0, 2}, Shape{5, 2, 7}}) {
      const Tensor tensor = emptyHost(sizes, dtype);
      const int64_t bytes = tensor.numel() * elementSize(dtype);
      // Without bit 2 of any byte, no exponent is that of a NaN, whose payload has no spelling.
      std::generate_n(static_cast<uint8_t*>(tensor.data()), bytes, [&] { return random() & ~4; });
      Graph graph;
      graph.output(graph.constant(tensor));
      const auto copy = std::get<Tensor>(irOf(reparse(graph)).body.nodes[0].attributes.at("value").value);
      REQUIRE(copy.dtype() == dtype);
      REQUIRE(copy.sizes() == sizes);
      CHECK(std::memcmp(copy.data(), tensor.data(), bytes) == 0);
    }
  }
}

TEST_CASE("copies are independent, and values follow a move") {
  Graph graph;
  const Value x = graph.input("x");
  Graph copy = graph;
  Graph moved = std::move(graph);
  moved.output(-x);
  CHECK(irOf(moved).body.nodes.size() == 1);
  CHECK(irOf(copy).body.nodes.empty());
  CHECK(messageOf([&] { copy.output(x); }) == "a Value can be used only in the graph that made it");
  CHECK_THROWS_AS(x + copy.input("y"), Error);
  copy.bind("x", emptyHost({2}, DType::Float32));
  CHECK(!irOf(moved).inputs[0].bound);
}

TEST_CASE("names stay distinct, and never become syntax") {
  Graph graph = Graph::parse("graph(%2 : Tensor): return (%2)");
  const Value x = graph.input("x");
  const Value negated = -x;
  graph.output(negated * graph.input("2.1"));
  CHECK(inputNames(reparse(graph)) == std::vector<std::string>{"2", "x", "2.1"});
  CHECK(messageOf([&] { graph.input("x"); }) == "Graph::input: the graph has an input 'x' already");
  CHECK_THROWS_AS(graph.input("a : int, %b"), Error);
  CHECK_THROWS_AS(graph.input(""), Error);
  CHECK_THROWS_AS(graph.call("relu", {x}), Error);
  CHECK_THROWS_AS(graph.call("aten::relu()\n", {x}), Error);
}

TEST_CASE("bind finds an input by its name or its stem") {
  const Graph original = Graph::parse(
      "graph(%x.1 : Tensor, %x : Tensor, %y.3 : Tensor, %w.1 : Tensor, %w.2 : Tensor, %n : int): return ()");
  const Tensor tensor = emptyHost({2}, DType::Float32);
  const auto boundTo = [&](const char* name, const Tensor& value) {
    Graph graph = original;
    graph.bind(name, value);
    return graph;
  };
  CHECK(irOf(boundTo("x", tensor)).inputs[1].bound);
  CHECK(irOf(boundTo("%x.1", tensor)).inputs[0].bound);
  CHECK(irOf(boundTo("y", tensor)).inputs[2].bound);
  CHECK(messageOf([&] { boundTo("w", tensor); }) == "'w' could be the input w.1 or w.2");
  CHECK(messageOf([&] { boundTo("z", tensor); }) == "Graph::bind: the graph has no input 'z'");
  CHECK(messageOf([&] { boundTo("n", tensor); }) == "Graph::bind: the input n has type int, not Tensor");

  // Each bind is a new weight, since the memory may hold other values by then. A graph's copies share it.
  const Graph bound = boundTo("y", tensor);
  CHECK(sameGraph(bound, Graph(bound)));
  CHECK(!sameGraph(bound, boundTo("y", tensor)));
  CHECK(!sameGraph(boundTo("y", tensor), original));
  CHECK(!sameGraph(boundTo("y", tensor), boundTo("x", tensor)));
  CHECK(!sameGraph(boundTo("y", tensor), boundTo("y", emptyHost({2}, DType::Float32))));
}

}  // namespace
}  // namespace frit::test
