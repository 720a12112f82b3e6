// What the fixtures cannot show: the wording of errors, and which values reach a kernel's source.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "lower/lower_graph.h"

namespace frit {
namespace {

/// Lowers `%y = call`, where %x is a tensor and %s is `scalar`.
Program lowerCall(const std::string& call, DType dtype, const Number& scalar) {
  const Graph graph = Graph::parse(fmt::format(R"(graph(%x : Tensor, %s : Scalar):
  %true : bool = prim::Constant[value=1]()
  %y : Tensor = {}
  return (%y))",
                                               call));
  return lowerGraph(irOf(graph), {inputStage(0, dtype, {4}, {1}), scalar}, Device::CPU);
}

Number floatArgument(double value) {
  return {DType::Float64, Scalar::ofReal(value), true, inputStage(1, DType::Float64, {}, {}).load({})};
}

Number intArgument(int64_t value) { return {DType::Int64, Scalar::ofInteger(value), true}; }

/// The ops and literals of the result, which are what its source is printed from.
std::string sourceOutline(const Program& program) {
  std::string outline;
  for (const Node* node : nodesOf(*program.outputs.at(0))) {
    outline +=
        fmt::format("{}:{} ", static_cast<int>(node->op), node->op == Op::Constant ? node->value.bits : 0);
  }
  return outline;
}

TEST_CASE("the value of a scalar argument does not change the kernel") {
  for (const char* call :
       {"aten::add(%x, %x, %s)", "aten::rsub(%x, %s)", "aten::div(%x, %s)", "aten::pow(%x, %s)",
        "aten::pow(%s, %x)", "aten::clamp(%x, %s, %s)", "aten::addcmul(%x, %x, %x, %s)",
        "aten::lerp(%x, %x, %s)", "aten::elu(%x, %s, %s, %s)", "aten::softplus(%x, %s)",
        "aten::hardtanh(%x, %s, %s)", "aten::threshold(%x, %s, %s)", "aten::lt(%x, %s)"}) {
    CAPTURE(std::string(call));
    CHECK_FALSE(lowerCall(call, DType::Float32, floatArgument(1)).readFloats);
    const std::string outline = sourceOutline(lowerCall(call, DType::Float32, intArgument(7)));
    for (const int64_t special : {0, 1, 2}) {
      CHECK(sourceOutline(lowerCall(call, DType::Float32, intArgument(special))) == outline);
    }
  }
}

TEST_CASE("max takes an integer for a dimension, and a tensor for the other operand") {
  CHECK(lowerCall("aten::max(%x, %s)", DType::Float32, intArgument(0)).outputs.size() == 2);
  CHECK(lowerCall("aten::max(%x, %x)", DType::Float32, {}).outputs.at(0).shape() == Shape{4});
}

TEST_CASE("elementwise errors name their cause") {
  const auto refuses = [](const char* call, DType dtype, const Number& scalar, const char* cause) {
    CHECK_THROWS_WITH_AS(lowerCall(call, dtype, scalar), doctest::Contains(cause), Error);
  };
  refuses("aten::neg(%x)", DType::Bool, {}, "aten::neg (line 3): not defined for bool");
  refuses("aten::exp(%x)", DType::QUInt8, {}, "cannot take a quint8 tensor: dequantize it first");
  refuses("aten::pow(%x, %s)", DType::Int32, intArgument(-1), "negative integer power");
  refuses("aten::add(%x, %x, %s)", DType::Int32, floatArgument(0.5), "a float alpha does not suit int32");
  refuses("aten::add(%x, %x, %s)", DType::Int8, intArgument(300), "300 cannot be converted to int8");
  refuses("aten::dropout(%x, %s, %true)", DType::Float32, floatArgument(1.5), "between 0 and 1");
}

}  // namespace
}  // namespace frit
