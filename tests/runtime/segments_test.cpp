// Plans that are cut: sizes and choices that depend on data, and loops.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <thread>

#include "support/tensors.h"

namespace frit::test {
namespace {

using doctest::Contains;
using Values = std::vector<double>;
using Sizes = std::vector<int64_t>;

/// A graph of `parameters` and `lines`, which may use some constants without defining them.
Graph withConstants(const std::string& parameters, const std::string& lines) {
  return Graph::parse("graph(" + parameters + R"():
  %none : NoneType = prim::Constant()
  %true : bool = prim::Constant[value=1]()
  %zero : int = prim::Constant[value=0]()
  %one : int = prim::Constant[value=1]()
  %forever : int = prim::Constant[value=9223372036854775807]()
)" + lines);
}

std::vector<Values> allValues(const std::vector<Tensor>& tensors) {
  std::vector<Values> values;
  for (const Tensor& tensor : tensors) values.push_back(valuesOf(tensor));
  return values;
}

/// Runs a graph on kernels, and checks that the interpreter agrees.
std::vector<Values> runBothWays(const Graph& graph, Arguments inputs) {
  std::vector<Values> values = allValues(getOrCompile(graph, inputs)->run(inputs));
  CHECK(values == allValues(interpreting().getOrCompile(graph, inputs)->run(inputs)));
  return values;
}

Graph positiveSquares() {
  return withConstants("%x : Tensor", R"(
    %square : Tensor = aten::mul(%x, %x)
    %positive : Tensor = aten::gt(%x, %zero)
    %kept : Tensor = aten::masked_select(%square, %positive)
    return (%kept))");
}

/// Doubles x until its sum reaches the limit. Gives x, the number of steps, and x after each step.
Graph doubling() {
  return withConstants("%x : Tensor, %limit : float", R"(
    %y : Tensor, %count : int, %all : Tensor = prim::Loop(%forever, %true, %x, %zero)
      block0(%i : int, %now : Tensor, %steps : int):
        %next : Tensor = aten::add(%now, %now)
        %more : int = aten::add(%steps, %one)
        %sum : Tensor = aten::sum(%next)
        %total : float = aten::Float(%sum)
        %again : bool = aten::lt(%total, %limit)
        -> (%again, %next, %more, %next)
    return (%y, %count, %all))");
}

}  // namespace

TEST_CASE("the rest of a plan is cached by the size that came out") {
  const auto fusion = getOrCompile(positiveSquares(), {ramp({4})});
  const CounterDelta plans("plans");
  CHECK(valuesOf(fusion->run({ramp({4}, DType::Float32, -1)})[0]) == Values{1, 4});
  CHECK(valuesOf(fusion->run({ramp({4}, DType::Float32, 3, -2)})[0]) == Values{9, 1});
  CHECK(plans() == 1);
  CHECK(fusion->run({ramp({4}, DType::Float32, -9)})[0].sizes() == Sizes{0});
  CHECK(plans() == 2);
  CHECK(inferOutputs(positiveSquares(), {ramp({4})})[0].sizes == Sizes{-1});
  CHECK(fusion->explain().find("the rest is planned once its result is known") != std::string::npos);
}

TEST_CASE("launch takes outputs of the size that comes out, even in the input's memory") {
  const Tensor x = ramp({4}, DType::Float32, -1);
  const auto fusion = getOrCompile(positiveSquares(), {x});
  CHECK_THROWS_WITH_AS(fusion->launch({x}, {ramp({3})}), Contains("output 0 must be float32 [2]"), Error);
  fusion->launch({x}, {viewOf(x, {2}, {1}, 1)});
  CHECK(valuesOf(x) == Values{-1, 1, 4, 2});
}

TEST_CASE("threads share the plans of a graph that is cut") {
  const auto fusion = getOrCompile(positiveSquares(), {ramp({9})});
  std::vector<std::jthread> threads;
  for (int first = 0; first < 4; ++first) {
    threads.emplace_back([&fusion, first] {
      for (int call = first; call < 40; ++call)
        CHECK(fusion->run({ramp({9}, DType::Float32, -(call % 9))})[0].numel() == 8 - call % 9);
    });
  }
}

TEST_CASE("what the rest of a graph needs is computed once, and writes cross a cut") {
  const Graph graph = withConstants("%x : Tensor", R"(
    %row : Tensor = aten::select(%x, %zero, %one)
    %raised : Tensor = aten::add_(%row, %one)
    %sums : Tensor = aten::cumsum(%x, %one)
    %found : Tensor = aten::nonzero(%sums)
    %count : int = aten::size(%found, %zero)
    %scaled : Tensor = aten::mul_(%row, %count)
    %both : Tensor = aten::add(%sums, %x)
    return (%both))");
  const Tensor x = ramp({2, 2});
  const auto fusion = getOrCompile(graph, {x});
  CHECK(valuesOf(fusion->run({x})[0]) == Values{0, 2, 12, 19});
  CHECK(valuesOf(x) == Values{0, 1, 9, 12});
}

TEST_CASE("a call's memory is reused within it and by the next call, but never while it is needed") {
  const std::string loop = R"( : Tensor = prim::Loop(%one, %true, %{1})
      block0(%i{0} : int, %now{0} : Tensor):
        %next{0} : Tensor = aten::add(%now{0}, %one)
        -> (%true, %next{0})
    %sums{0} : Tensor = aten::add(%{0}, %{1})
    )";
  std::string lines = "%sums0 : Tensor = aten::neg(%x)\n";
  for (int layer = 1; layer <= 4; ++layer)
    lines += fmt::format(fmt::runtime("%{0}" + loop), layer, fmt::format("sums{}", layer - 1));
  const Graph graph =
      withConstants("%x : Tensor", lines + "%y : Tensor = aten::add(%sums4, %sums1)\nreturn (%y)");
  for (const double start : {1, 2}) {
    const Tensor x = ramp({40'000}, DType::Float32, start, 0);
    CHECK((valuesOf(getOrCompile(graph, {x})->run({x})[0]) == Values(40'000, 16 - 18 * start)));
  }
}

TEST_CASE("a number from data cuts the plan only where its value is read") {
  const std::string item = "%most : Tensor = aten::max(%x)\n%n : int = aten::Int(%most)\n";
  const Graph scaling = withConstants("%x : Tensor", item + "%y : Tensor = aten::mul(%x, %n)\nreturn (%y)");
  const auto fusion = getOrCompile(scaling, {ramp({3})});
  const CounterDelta plans("plans");
  CHECK(valuesOf(fusion->run({ramp({3})})[0]) == Values{0, 2, 4});
  CHECK(valuesOf(fusion->run({ramp({3}, DType::Float32, 1)})[0]) == Values{3, 6, 9});
  CHECK(plans() == 0);

  const Graph counting =
      withConstants("%x : Tensor", item + "%y : Tensor = aten::arange(%one, %n)\nreturn (%y)");
  CHECK(runBothWays(counting, {ramp({5})})[0] == Values{1, 2, 3});
  const Graph filling = withConstants(
      "%x : Tensor", "%sizes : int[] = aten::tolist(%x)\n%y : Tensor = aten::ones(%sizes)\nreturn (%y)");
  CHECK(runBothWays(filling, {ramp({2}, DType::Int64, 2)})[0] == Values(6, 1));
  CHECK_THROWS_WITH_AS(runBothWays(filling, {ramp({2}, DType::Int64, 1e9)}), Contains("2^48"), Error);
  CHECK_THROWS_WITH_AS(runBothWays(filling, {ramp({2}, DType::Int64, -1)}), Contains("negative"), Error);
}

TEST_CASE("data chooses a branch, and only that one runs") {
  const auto choosing = [](const std::string& otherwise) {
    return withConstants("%x : Tensor", R"(
      %sum : Tensor = aten::sum(%x)
      %total : Scalar = aten::item(%sum)
      %large : bool = aten::gt(%total, %one)
      %y : Tensor = prim::If(%large)
        block0():
          %quotient : Tensor = aten::floor_divide(%x, %x)
          -> (%quotient)
        block1():
          %other : Tensor = )" + otherwise + R"((%sum)
          -> (%other)
      return (%y))");
  };
  const Graph graph = choosing("aten::neg");
  CHECK(runBothWays(graph, {ramp({2}, DType::Int64)})[0] == Values{-1});
  CHECK(runBothWays(graph, {ramp({2}, DType::Int64, 1)})[0] == Values{1, 1});
  const CounterDelta plans("plans");
  CHECK(runBothWays(graph, {ramp({2}, DType::Int64, 7)})[0] == Values{1, 1});
  CHECK(plans() == 0);
  CHECK_THROWS_WITH_AS(getOrCompile(choosing("mine::mystery"), {ramp({2})}), Contains("unknown op"), Error);
}

TEST_CASE("a loop takes any number of steps with one plan for its body") {
  const Graph graph = withConstants("%x : Tensor, %steps : int", R"(
    %first : Tensor = aten::select(%x, %zero, %zero)
    %y : Tensor, %all : Tensor = prim::Loop(%steps, %true, %first)
      block0(%i : int, %sum : Tensor):
        %row : Tensor = aten::select(%x, %zero, %i)
        %next : Tensor = aten::add(%sum, %row, %i)
        -> (%true, %next, %sum)
    return (%y, %all))");
  CHECK(runBothWays(graph, {ramp({3, 2}), 3}) == std::vector<Values>{{10, 14}, {0, 1, 0, 1, 2, 4}});
  CHECK(runBothWays(graph, {ramp({3, 2}), 0}) == std::vector<Values>{{0, 1}, {}});
  CHECK(inferOutputs(graph, {ramp({3, 2}), 3})[1].sizes == Sizes{3, 2});
  CHECK_THROWS_WITH_AS(runBothWays(graph, {ramp({3, 2}), 4}),
                       Contains("aten::select (line 11): index out of range"), Error);
  const CounterDelta plans("plans");
  const CounterDelta compiled("kernels_compiled");
  getOrCompile(graph, {ramp({2000, 2}), 2000})->run({ramp({2000, 2}), 2000});
  CHECK(plans() == 2);
  CHECK(compiled() == 0);
}

TEST_CASE("data ends a loop") {
  CHECK(runBothWays(doubling(), {ramp({2}), 7.0}) == std::vector<Values>{{0, 8}, {3}, {0, 2, 0, 4, 0, 8}});
  CHECK(runBothWays(doubling(), {ramp({2}), 100.0})[1] == Values{7});
}

TEST_CASE("carried tensors may grow, and loops nest") {
  const Graph graph = withConstants("%x : Tensor, %steps : int", R"(
    %y : Tensor = prim::Loop(%steps, %true, %x)
      block0(%i : int, %now : Tensor):
        %raised : Tensor = prim::Loop(%i, %true, %x)
          block0(%j : int, %inner : Tensor):
            %more : Tensor = aten::add(%inner, %one)
            -> (%true, %more)
        %pieces : Tensor[] = prim::ListConstruct(%now, %raised)
        %next : Tensor = aten::cat(%pieces, %zero)
        -> (%true, %next)
    return (%y))");
  CHECK(runBothWays(graph, {ramp({1}, DType::Float32, 5), 3})[0] == Values{5, 5, 6, 7});
}

TEST_CASE("a loop that changes a list or a tensor is written out") {
  const Graph graph = withConstants("%x : Tensor, %steps : int", R"(
    %sum : Tensor = aten::clone(%x)
    %all : Tensor[] = prim::ListConstruct()
     = prim::Loop(%steps, %true)
      block0(%i : int):
        %same : Tensor = aten::add_(%sum, %i)
        %copy : Tensor = aten::clone(%sum)
        %longer : Tensor[] = aten::append(%all, %copy)
        -> (%true)
    %y : Tensor = aten::cat(%all, %zero)
    return (%y, %sum))");
  CHECK(runBothWays(graph, {ramp({1}), 4}) == std::vector<Values>{{0, 1, 3, 6}, {6}});
}

TEST_CASE("a loop whose steps do not fit together is refused") {
  const auto looping = [](const std::string& op) {
    return withConstants("%x : Tensor", R"(
      %steps : int = aten::size(%x, %zero)
      %y : Tensor, %all : Tensor = prim::Loop(%steps, %true, %x)
        block0(%i : int, %now : Tensor):
          %next : Tensor = )" + op + R"(
          -> (%true, %next, %next)
      return (%y, %all))");
  };
  CHECK_THROWS_WITH_AS(runBothWays(looping("aten::sum(%now)"), {ramp({2})}),
                       Contains("must keep its dtype and rank"), Error);
  CHECK_THROWS_WITH_AS(runBothWays(looping("aten::slice(%now, %zero, %one)"), {ramp({3})}),
                       Contains("cannot be stacked"), Error);
}

TEST_CASE("the host can stop a loop that would never end") {
  const Graph endless = withConstants("%x : Tensor", R"(
    %y : Tensor = prim::Loop(%forever, %true, %x)
      block0(%i : int, %now : Tensor):
        %next : Tensor = aten::neg(%now)
        -> (%true, %next)
    return (%y))");
  setInterruptCheck([] { throw std::runtime_error("stopped"); });
  CHECK_THROWS_WITH(getOrCompile(endless, {ramp({2})})->run({ramp({2})}), "stopped");
  setInterruptCheck(nullptr);
}

TEST_CASE("CUDA takes loops, and refuses by name the routines that it lacks") {
  const Tensor host = ramp({4});
  const Tensor x = Tensor::wrap(host.data(), {4}, {1}, DType::Float32, Device::cuda());
  CHECK_THROWS_WITH_AS(inferOutputs(positiveSquares(), {x}),
                       "aten::masked_select (line 10): it has no CUDA kernel", Error);
  CHECK(inferOutputs(doubling(), {x, 1.0}).size() == 3);
}

}  // namespace frit::test
