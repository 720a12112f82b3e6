// Folding, control flow, messages and the shape of programs. What each op computes is checked in tests/ops.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>

#include "lowering/lowered.h"

namespace frit::test {
namespace {

/// The stages that the outputs and write-backs depend on.
std::vector<const Stage*> liveStages(const Program& program) {
  std::vector<bool> live(program.stages().size());
  for (const StageRef& output : program.outputs) live[output->id] = true;
  for (const WriteBack& write : program.writeBacks) live[write.value->id] = true;
  std::vector<const Stage*> stages;
  for (size_t id = live.size(); id-- > 0;) {
    if (!live[id]) continue;
    const Stage& stage = *program.stages()[id];
    stages.push_back(&stage);
    if (stage.base) live[stage.base->id] = true;
    for (const Node* node : nodesOf(stage)) {
      if (node->stage) live[node->stage->id] = true;
    }
  }
  return stages;
}

std::vector<Shape> liveUpdateDomains(const Program& program) {
  std::vector<Shape> domains;
  for (const Stage* stage : liveStages(program)) {
    if (stage->kind == Stage::Kind::Update) domains.push_back(stage->domain);
  }
  return domains;
}

/// The result of one op on scalar constants, each written as "TYPE VALUE".
double foldedValue(const std::string& op, const std::vector<std::string>& operands) {
  std::string text = "graph():\n";
  std::string names;
  for (size_t k = 0; k < operands.size(); ++k) {
    const size_t space = operands[k].find(' ');
    text += fmt::format("  %{} : {} = prim::Constant[value={}]()\n", k, operands[k].substr(0, space),
                        operands[k].substr(space + 1));
    names += fmt::format("{}%{}", k == 0 ? "" : ", ", k);
  }
  return resultsOf(text + fmt::format("  %r : Scalar = {}({})\n  return (%r)", op, names), {}).at(0).at(0);
}

TEST_CASE("arithmetic on numbers is Python's") {
  CHECK(foldedValue("aten::floordiv", {"int -7", "int 2"}) == -4);
  CHECK(foldedValue("aten::floordiv", {"float 1.", "float 0.1"}) == 9);
  CHECK(foldedValue("aten::remainder", {"int -7", "int 3"}) == 2);
  CHECK(foldedValue("aten::remainder", {"float 7.5", "int -2"}) == -0.5);
  CHECK(foldedValue("aten::div", {"int 7", "int 2"}) == 3.5);
  CHECK(foldedValue("aten::div", {"int -7", "int 2", "str \"trunc\""}) == -3);
  CHECK(foldedValue("aten::pow", {"int 2", "int -1"}) == 0.5);
  CHECK(foldedValue("aten::rsub", {"int 2", "int 10", "int 3"}) == 4);
  CHECK(foldedValue("aten::ceil", {"float -1.5"}) == -1);
  CHECK(foldedValue("aten::Int", {"float -2.9"}) == -2);
  CHECK(foldedValue("aten::ge", {"int 2", "float 2.5"}) == 0);
  CHECK(foldedValue("aten::__not__", {"bool 0"}) == 1);
  CHECK(foldedValue("prim::max", {"int 2", "int 5"}) == 5);
  CHECK(foldedValue("aten::__getitem__", {"int[] [4, 5, 6]", "int -1"}) == 6);
  CHECK(foldedValue("aten::__contains__", {"int[] [4, 5, 6]", "int 5"}) == 1);
  CHECK_THROWS_WITH(foldedValue("aten::floordiv", {"int 1", "int 0"}),
                    "aten::floordiv (line 4): integer division by zero");
}

TEST_CASE("a trace's arithmetic on sizes folds, into parameters") {
  const std::string text = R"(graph(%x : Float(2, 6)):
  %one : int = prim::Constant[value=1]()
  %size : int = aten::size(%x, %one)
  %n : Long() = prim::NumToTensor(%size)
  %half : Double() = prim::Constant[value={0.5}]()
  %scaled : Float() = aten::mul(%n, %half)
  %whole : Float() = aten::floor(%scaled)
  %width : int = aten::Int(%whole)
  %part : Float(2, 3) = aten::narrow(%x, %one, %one, %width)
  %y : Float(2, 3) = aten::mul(%part, %n)
  return (%y))";
  CHECK(resultsOf(text, {counting({1, 5})}) == Results{{5, 10}});
  const Program program = lowered(text, {counting({2, 6})});
  CHECK(liveStages(program).size() == 3);
  CHECK(std::ranges::count(nodesOf(*program.outputs[0]), Op::Parameter, &Node::op) == 1);
}

TEST_CASE("the annotated result tells a tensor of rank 0 from a Python number") {
  const auto dtypeOf = [](const char* annotation, DType input) {
    const std::string text = fmt::format(R"(graph(%x : Int(3)):
  %c : Double() = prim::Constant[value={{2.5}}]()
  %y : {} = aten::mul(%x, %c)
  return (%y))",
                                         annotation);
    return lowered(text, {counting({3}, input)}).outputs[0].dtype();
  };
  CHECK(dtypeOf("Float(3)", DType::Int32) == DType::Float32);
  CHECK(dtypeOf("Tensor", DType::Int32) == DType::Float32);
  CHECK(dtypeOf("Double(3)", DType::Int32) == DType::Float64);
  CHECK(dtypeOf("Double(3)", DType::Int64) == DType::Float32);
}

TEST_CASE("a float argument stays symbolic until its value is needed") {
  const auto lowerWith = [](const char* last) {
    const Graph graph = Graph::parse(fmt::format(R"(graph(%x : Tensor, %s : float):
  %square : float = aten::mul(%s, %s)
  %y : Tensor = {}
  return (%y))",
                                                 last));
    const Number scale{DType::Float64, Scalar::ofReal(2), true,
                       inputStage(1, DType::Float64, {}, {}).load({})};
    return lowerGraph(irOf(graph), {inputStage(0, DType::Float32, {3}, {1}), scale}, Device::CPU);
  };
  const Program symbolic = lowerWith("aten::mul_(%x, %square)");
  CHECK_FALSE(symbolic.readFloats);
  const Tensor three = emptyHost({}, DType::Float64);
  *three.data<double>() = 3;
  CHECK(resultsOf(symbolic, {counting({3}), three})[0] == std::vector<double>{0, 9, 18});
  CHECK(lowerWith("aten::arange(%square)").readFloats);
}

TEST_CASE("only the branch that is taken is lowered, and it may grow a list") {
  const std::string text = R"(graph(%x : Tensor):
  %zero : int = prim::Constant[value=0]()
  %two : int = prim::Constant[value=2]()
  %pieces : Tensor[] = prim::ListConstruct(%x)
  %rank : int = aten::dim(%x)
  %flat : bool = aten::lt(%rank, %two)
  %y : Tensor = prim::If(%flat)
    block0():
      %negated : Tensor = aten::neg(%x)
      %same : Tensor[] = aten::append(%pieces, %negated)
      -> (%negated)
    block1():
      %found : Tensor = mine::mystery(%x)
      -> (%found)
  %joined : Tensor = aten::cat(%pieces, %zero)
  %both : (Tensor, Tensor, int) = prim::TupleConstruct(%y, %joined, %rank)
  return (%both))";
  CHECK(resultsOf(text, {counting({2})}) == Results{{0, -1}, {0, 1, 0, -1}, {1}});
  CHECK_THROWS_WITH(lowered(text, {counting({2, 2})}), "mine::mystery (line 13): unknown op");
}

TEST_CASE("a script makes a tensor from lists of numbers and sizes") {
  const std::string text = R"(graph(%x : Tensor):
  %sizes : int[] = aten::size(%x)
  %fixed : int[] = prim::Constant[value=[7, 8]]()
  %rows : int[][] = prim::ListConstruct(%sizes, %fixed)
  %table : Tensor = aten::tensor(%rows)
  %half : float = prim::Constant[value=0.5]()
  %single : Tensor = aten::tensor(%half)
  return (%table, %single))";
  const Program program = lowered(text, {counting({2, 3})});
  CHECK(resultsOf(program, {counting({2, 3})}) == Results{{2, 3, 7, 8}, {0.5}});
  CHECK(program.outputs[0].shape() == Shape{2, 2});
  CHECK(program.outputs[0].dtype() == DType::Int64);
  CHECK(program.outputs[1].dtype() == DType::Float32);
}

TEST_CASE("PyTorch's own fusion groups are inlined") {
  const std::string text = R"(graph(%x : Tensor):
  %checked : Float(4), %ok : bool = prim::TypeCheck[types=[Float(4)]](%x)
  %y : Tensor = prim::If(%ok)
    block0():
      %fused : Tensor = prim::TensorExprGroup_0(%checked)
      -> (%fused)
    block1():
      %f : Function = prim::Constant[name="fallback_function", fallback=1]()
      %slow : Tensor = prim::CallFunction(%f, %x)
      -> (%slow)
  return (%y)
with prim::TensorExprGroup_0 = graph(%v : Float(4)):
  %a : Float(2), %b : Float(2) = prim::ConstantChunk[chunks=2, dim=0](%v)
  %product : Float(2) = aten::mul(%a, %b)
  return (%product))";
  CHECK(resultsOf(text, {counting({4})}) == Results{{0, 3}});
}

TEST_CASE("errors name the op, its line and what was expected") {
  const auto lowerOp = [](const char* op) {
    lowered(fmt::format("graph(%a : Tensor, %b : Tensor):\n  %c : Tensor = {}\n  return (%c)", op),
            {counting({4, 3}), counting({5})});
  };
  CHECK_THROWS_WITH(lowerOp("aten::add(%a, %b)"), "aten::add (line 2): cannot broadcast [4, 3] with [5]");
  CHECK_THROWS_WITH(
      lowerOp("aten::unsqueeze(%a, %b)"),
      "aten::unsqueeze (line 2): expected operands (Tensor self, int dim), got (Tensor, Tensor)");
  CHECK_THROWS_WITH(lowerOp("aten::t()"), "aten::t (line 2): expected operands (Tensor self), got ()");
  CHECK_THROWS_WITH(lowerOp("aten::item(%b)"),
                    "aten::item (line 2): expected a tensor of one element, got shape [5]");
  CHECK_THROWS_WITH(lowerOp("prim::ListUnpack(%a)"),
                    "prim::ListUnpack (line 2): expected a list, got Tensor");
}

TEST_CASE("one message names every op that is refused") {
  const std::string text = R"(graph(%x : Tensor):
  %a : Tensor = aten::view_as_complex(%x)
  %b : Tensor = aten::relu(%a)
  %c : Tensor = mine::mystery(%b)
  %d : Tensor = prim::CallMethod[name="forward"](%x)
  return (%c, %d))";
  CHECK_THROWS_WITH(lowered(text, {counting({2})}),
                    "aten::view_as_complex (line 2): complex numbers are not supported\n"
                    "mine::mystery (line 4): unknown op\n"
                    "prim::CallMethod (line 5): the body of the call is not in this text; print the module's "
                    "inlined_graph");
}

TEST_CASE("writes to disjoint chunks leave no update alive") {
  const std::string text = R"(graph(%x : Tensor):
  %gates : Tensor = aten::neg(%x)
  %a : Tensor, %b : Tensor = prim::ConstantChunk[chunks=2, dim=1](%gates)
  %a.1 : Tensor = aten::neg_(%a)
  %b.1 : Tensor = aten::square_(%b)
  %y : Tensor = aten::add(%a, %b)
  return (%y))";
  CHECK(resultsOf(text, {counting({2, 2})}) == Results{{1, 11}});
  CHECK(liveUpdateDomains(lowered(text, {counting({2, 2})})).empty());
}

TEST_CASE("a scatter into a view of an input costs only what it writes") {
  const std::string text = R"(graph(%cache : Tensor, %rows : Tensor, %new : Tensor):
  %zero : int = prim::Constant[value=0]()
  %layer : Tensor = aten::select(%cache, %zero, %zero)
  %written : Tensor = aten::index_copy_(%layer, %zero, %rows, %new)
  return (%new))";
  const Program program =
      lowered(text, {counting({2, 100, 4}), counting({1}, DType::Int64), counting({1, 4})});
  REQUIRE(program.writeBacks.size() == 1);
  CHECK(program.writeBacks[0].input->argument == 0);
  CHECK(liveUpdateDomains(program) == std::vector<Shape>{{1, 4}});
}

TEST_CASE("a write to a copy leaves the input alone, and one to a bound constant is an error") {
  const auto textWith = [](const char* op) {
    return fmt::format(
        "graph(%x : Tensor):\n  %y : Tensor = {}(%x)\n  %z : Tensor = aten::zero_(%y)\n  return (%z)", op);
  };
  CHECK(lowered(textWith("aten::clone"), {counting({2})}).writeBacks.empty());
  Graph graph = Graph::parse(textWith("aten::t"));
  graph.bind("x", counting({2}));
  CHECK_THROWS_WITH(lowered(graph, {}), "aten::zero_ (line 3): cannot write to a constant; clone it first");
}

TEST_CASE("a long chain of views and writes lowers without recursion") {
  constexpr int kSteps = 5000;
  std::string text = "graph(%v0 : Tensor):\n";
  for (int step = 0; step < kSteps; ++step) {
    text += fmt::format("  %t{0} : Tensor = aten::t(%v{0})\n  %v{1} : Tensor = aten::neg_(%t{0})\n", step,
                        step + 1);
  }
  CHECK(resultsOf(text + fmt::format("  return (%t{})", kSteps - 2), {counting({2, 2})}) ==
        Results{{0, 2, 1, 3}, {0, 1, 2, 3}});
}

}  // namespace
}  // namespace frit::test
