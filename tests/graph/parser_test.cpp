#include "graph/reader.h"
#include "helpers.h"

namespace frit::test {
namespace {

using Names = std::vector<std::string>;

const std::string kPlain = R"(graph(%x.1 : Float(2, 3, strides=[3, 1], requires_grad=0, device=cpu),
      %n : int):
  %2 : str = prim::Constant[value="a # b"]()
  %3 : Tensor, %4 : Tensor = aten::max(%x.1, %n)
  return (%3, %4, %3)
)";

std::string replaceAll(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string repeated(const std::string& text, int count) {
  std::string all;
  for (int index = 0; index < count; ++index) all += text;
  return all;
}

ir::Type typeOf(const std::string& text) {
  const ir::Type type = irOf(reparse(Graph::parse("graph(%x : " + text + "): return ()"))).values[0].type;
  CHECK(type.text == text);
  return type;
}

TEST_CASE("a graph prints as it was written") { CHECK(Graph::parse(kPlain).str() == kPlain); }

TEST_CASE("the ways that people save a graph do not change it") {
  for (const std::string& text : {
           replaceAll(kPlain, "\n", "\r\n"),
           "\xEF\xBB\xBF" + kPlain,
           replaceAll(kPlain, "\n  ", "\n\t"),
           replaceAll(kPlain, "\n", "  \n\n        "),
           replaceAll(kPlain, "\n", " # model.py:1:2\n"),
           replaceAll(kPlain, "%n)\n", "%n), scope: __module.m/__module.m.0 # <string>:2:22\n"),
           "The graph(s) of graph(%x), run 2:\n-----\n" + kPlain,
           "Traced: " + kPlain,
       }) {
    CAPTURE(text);
    CHECK(Graph::parse(text).str() == kPlain);
  }
}

TEST_CASE("types") {
  using Kind = ir::Type::Kind;
  const ir::Type complete = typeOf("BFloat16(2, 3, strides=[0, 1], requires_grad=1, device=cuda:0)");
  CHECK(complete.dtype == DType::BFloat16);
  CHECK(complete.sizes == Shape{2, 3});
  CHECK(complete.strides == Shape{0, 1});
  CHECK(typeOf("Long(device=cpu)").sizes == Shape{});
  CHECK(typeOf("Float(*, SS(-2), 0)").sizes == Shape{-1, -1, 0});
  CHECK(!typeOf("Tensor(requires_grad=0)").sizes);
  CHECK(!typeOf("ComplexFloat(2, strides=[1])").dtype);
  CHECK(typeOf("Bool(1)").kind == Kind::Tensor);
  CHECK(typeOf("bool").kind == Kind::Bool);
  CHECK(typeOf("NoneType").kind == Kind::None);
  CHECK(typeOf("__torch__.nn.___torch_mangle_34.Sequential").kind == Kind::Module);
  for (const char* other :
       {"Tensor?[]", "int[]?", "Float(2)[]", "(Tensor, (int, Float(2)))", "Dict(str, Tensor)",
        "NamedTuple(values : Tensor, indices : Tensor)", "Device", "()"}) {
    CHECK(typeOf(other).kind == Kind::Other);
  }
}

TEST_CASE("blocks") {
  const std::string text = R"(graph(%x : Tensor,
      %c : bool,
      %n : int):
  %y : Tensor = prim::Loop(%n, %c, %x)
    block0(%i : int, %z : Tensor):
       = prim::If(%c)
        block0():
           = prim::RaiseException(%i)
          -> ()
        block1():
          -> ()
      -> (%c, %z)
  return (%y)
)";
  const Graph graph = Graph::parse(text);
  CHECK(graph.str() == text);
  const ir::Node& branch = irOf(graph).body.nodes[0].blocks[0].nodes[0];
  CHECK(branch.blocks.size() == 2);
  CHECK(locate(irOf(graph), branch) == "prim::If (line 6)");
  CHECK(parseError(replaceAll(text, "return (%y)", "return (%z)")) == "line 13: %z is not defined here");
  CHECK(parseError(replaceAll(text, "(%c, %z)", "(%c, %y)")) == "line 12: %y is not defined here");
}

TEST_CASE("subgraphs have their own names and numbers") {
  const std::string text = R"(graph(%x : Tensor):
  %1 : Tensor, %2 : bool = prim::TypeCheck[types=[Float(2, strides=[1], device=cpu)]](%x)
  %3 : Tensor = prim::DifferentiableGraph_0(%1)
  %4 : Tensor = prim::TensorExprGroup_1[striding=[["TENSOR_CONT"]], symbolic_shape_inputs=[-3, -2]](%3)
  %5 : Tensor = ^A[Subgraph=<Graph>, inplace=0, module="__main__"](2, "a")(%4)
   = prim::profile[profiled_type=Float(2, device=cpu)]()
  return (%5)
with prim::DifferentiableGraph_0 = graph(%x : Tensor):
  %1 : Tensor = prim::TensorExprGroup_0(%x)
  return (%1, %x)
with prim::TensorExprGroup_0 = graph(%x : Tensor):
  %1 : Tensor = aten::relu(%x)
  return (%1)
with prim::TensorExprGroup_1 = graph(%x : Tensor):
  %1 : Tensor = aten::tanh(%x)
  return (%1)
)";
  const Graph graph = Graph::parse(text);
  CHECK(graph.str() == text);
  const std::vector<ir::Node>& nodes = irOf(graph).body.nodes;
  CHECK(nodes[1].op == "prim::DifferentiableGraph");
  CHECK(nodes[1].blocks[0].nodes[0].blocks[0].nodes[0].op == "aten::relu");
  CHECK(nodes[2].blocks[0].nodes[0].op == "aten::tanh");
  CHECK(inputNames(graph) == Names{"x"});
}

TEST_CASE("a module's weights and elided constants are inputs") {
  const Graph graph = reparse(Graph::parse(R"(graph(%self : __torch__.Net, %x : Tensor):
  %layer : __torch__.Sequential = prim::GetAttr[name="layer1"](%self)
  %_0 : __torch__.Linear = prim::GetAttr[name="0"](%layer)
  %weight : Tensor = prim::GetAttr[name="weight"](%_0)
  %training : bool = prim::GetAttr[name="training"](%_0)
  %bias : Tensor? = prim::GetAttr[name="bias"](%_0)
  %weight.1 : Tensor = prim::GetAttr[name="weight"](%_0)
  %self.0.fused : Float(11, strides=[1]) = prim::Constant[value=<Tensor>]()
  return (%weight, %weight.1))"));
  CHECK(inputNames(graph) == Names{"x", "layer1.0.weight", "layer1.0.bias", "self.0.fused"});
  const ir::ValueId weight = irOf(graph).inputs[1].value;
  CHECK(irOf(graph).body.outputs == std::vector{weight, weight});
}

TEST_CASE("the fingerprint ignores names and sizes, and nothing else") {
  const Graph graph = Graph::parse(kPlain);
  const auto same = [&](const char* from, const char* to) {
    return sameGraph(graph, Graph::parse(replaceAll(kPlain, from, to)));
  };
  CHECK(same("%x.1", "%input"));
  CHECK(same("2, 3, strides=[3, 1]", "5, 7, strides=[7, 1]"));
  CHECK(!same("Float", "Double"));
  CHECK(!same("aten::max", "aten::min"));
  CHECK(!same("a # b", "a # c"));
  CHECK(!same("(%3, %4, %3)", "(%4, %3, %3)"));
  CHECK(!same(": int", ": float"));
  CHECK(sameGraph(Graph::parse("graph(%s : __torch__.___torch_mangle_1.M): return ()"),
                  Graph::parse("graph(%s : __torch__.M): return ()")));
}

TEST_CASE("errors give the line and what was expected") {
  const auto after = [](const char* from, const char* to) {
    return parseError(replaceAll(kPlain, from, to));
  };
  CHECK(parseError("") == "line 1: expected 'graph', but the text ends");
  CHECK(after("%x.1, %n", "%x.1 %n") == "line 4: expected ',' or ')', found \"%n)\"");
  CHECK(after("%x.1, %n", "%x.1, 2") == "line 4: expected a value such as %x, found \"2)\"");
  CHECK(after("%x.1, %n", "%x.1, %m") == "line 4: %m is not defined here");
  CHECK(after("%4 :", "%n :") == "line 4: %n is defined twice");
  CHECK(after("aten::max", "max") == "line 4: expected an op such as aten::add, found \"max(%x.1, %n)\"");
  CHECK(after("b\"", "b") == "line 3: expected '\"' to end the string");
  CHECK(after("return", "yield") == "line 5: expected a node or 'return', found \"yield (%3, %4, %3)\"");
  CHECK(after("aten::max", "prim::Group_0") ==
        "line 5: expected 'with prim::Group_0 = graph(', but the text ends");
  CHECK(after("prim::Constant", "prim::ConstantMKLDNNTensor")
            .starts_with("line 3: prim::ConstantMKLDNNTensor is not"));
  CHECK(parseError(kPlain + "graph():") == "line 6: expected the end of the graph, found \"graph():\"");
  CHECK(messageOf([] {
          Graph::load(FRIT_SOURCE_DIR "/.clang-format");
        }).starts_with(FRIT_SOURCE_DIR "/.clang-format:1: expected 'graph'"));
  CHECK(messageOf([] { Graph::load(FRIT_SOURCE_DIR); }) == FRIT_SOURCE_DIR
        "/graph.ir: cannot read: No such file or directory");
}

TEST_CASE("every truncation is an error") {
  for (size_t length = 0; length + 1 < kPlain.size(); ++length) {
    CHECK_THROWS_AS(Graph::parse(kPlain.substr(0, length)), Error);
  }
}

TEST_CASE("limits") {
  const std::string tooDeep = "line 1: nesting is past the limit of 100";
  CHECK(parseError("graph(%x : " + repeated("(", 100'000)) == tooDeep);
  CHECK(parseError("graph(): = a::b[c=" + repeated("[", 100'000)) == tooDeep);
  CHECK(parseError("graph(): = a::b[c=" + repeated("annotate(int, ", 1000)) == tooDeep);
  CHECK(parseError("graph():" + repeated(" = prim::If() block0():", 1000)) == tooDeep);
  CHECK(parseError(repeated("graph(): = prim::G_0() return () with prim::G_0 = ", 1000)) == tooDeep);
  CHECK(parseError("graph(%x : Float(" + repeated("1, ", 65) + ")") ==
        "line 1: rank 65 is past the limit of 64");
  CHECK(parseError("graph(%x : Float(4294967296, 4294967296)").ends_with("past the limit of 2^48 elements"));
  CHECK(parseError(std::string(ir::kMaxTextBytes + 1, ' ')) ==
        "line 1: the text is past the limit of 64 MiB");
}

TEST_CASE("a long graph") {
  std::string text = "graph(%0 : Tensor):\n";
  for (int node = 0; node < 10'000; ++node) {
    text += "  %" + std::to_string(node + 1) + " : Tensor = aten::relu(%" + std::to_string(node) + ")\n";
  }
  text += "  return (%10000)\n";
  CHECK((Graph::parse(text).str() == text));
}

}  // namespace
}  // namespace frit::test
