// Applies the table to one node, and follows the element types that Frit has no dtype for.
#include <algorithm>

#include "base/error.h"
#include "base/quote.h"
#include "base/tensor.h"
#include "graph/literal.h"
#include "graph/type.h"
#include "onnx/importer.h"
#include "onnx/patterns.h"

namespace frit::onnx {
namespace {

/// `names` has a space on both sides of each.
bool isAmong(std::string_view op, std::string_view names) {
  return names.find(fmt::format(" {} ", op)) != std::string_view::npos;
}

constexpr std::string_view kOpsOfAnotherType =
    " ArgMax ArgMin DequantizeLinear Equal GatherBlockQuantized Greater GreaterOrEqual Less LessOrEqual "
    "NonZero "
    "OptionalHasElement SequenceLength Shape Size ";
constexpr std::string_view kOpsThatOverflow =
    " Add BitShift BitwiseNot Cast CastLike CumProd CumSum Einsum Gemm MatMul Mul Pow ReduceL1 ReduceProd "
    "ReduceSum ReduceSumSquare ScatterElements ScatterND Sub Sum ";
/// An int64 holds the bits of a uint64, so these would be wrong from 2^63 on.
constexpr std::string_view kOpsThatReadTheSign =
    " Abs ArgMax ArgMin Cast CastLike Clip Div Greater GreaterOrEqual Less LessOrEqual Max Min Mod Pow "
    "ReduceL1 "
    "ReduceL2 ReduceMax ReduceMean ReduceMin ScatterElements ScatterND Shrink Sign TopK Unique ";

/// The element type of the node's first result, if it is a carried one.
const ElementType* carriedResult(const Use& use) {
  const std::string_view op = use.node.op;
  for (const char* name : {"to", "dtype", "output_dtype", "output_datatype"}) {
    if (const int64_t code = integerAttribute(use, name, 0)) {
      return elementType(code).isCarried() ? &elementType(code) : nullptr;
    }
  }
  if (const auto value = use.attributes.find("value");
      value != use.attributes.end() && value->second.tensor) {
    const ElementType& type = elementType(value->second.tensor->elementType);
    return type.isCarried() ? &type : nullptr;
  }
  const size_t like = isAmong(op, " OneHot QuantizeLinear ") ? 2 : isAmong(op, " CastLike Where ") ? 1 : 0;
  if (like >= use.inputs.size() || use.inputs[like].carried == nullptr) return nullptr;
  return isAmong(op, kOpsOfAnotherType) ? nullptr : use.inputs[like].carried;
}

Tensor tensorOfLiteral(const ir::Literal& literal, DType dtype) {
  const auto* list = std::get_if<std::vector<ir::Literal>>(&literal.value);
  const std::vector<ir::Literal> items = list != nullptr ? *list : std::vector{literal};
  Tensor tensor = emptyHost(list != nullptr ? Shape{std::ssize(items)} : Shape(), dtype);
  for (int64_t k = 0; k < std::ssize(items); ++k) {
    const auto* real = std::get_if<double>(&items[k].value);
    const auto* integer = std::get_if<int64_t>(&items[k].value);
    if (isFloating(dtype) ? real == nullptr : integer == nullptr) fail("its value is not {}", name(dtype));
    writeElement(tensor.data(), dtype, k,
                 real != nullptr ? Scalar::ofReal(*real) : Scalar::ofInteger(*integer));
  }
  return tensor;
}

}  // namespace

int64_t integerAttribute(const Use& use, std::string_view name, int64_t otherwise) {
  const auto found = use.attributes.find(name);
  if (found == use.attributes.end()) return otherwise;
  const auto* integer = std::get_if<int64_t>(&found->second.value.value);
  if (integer == nullptr) fail("its attribute '{}' must be an integer", name);
  return *integer;
}

void checkAttributes(const Use& use, const std::set<std::string, std::less<>>& known) {
  for (const auto& [name, attribute] : use.attributes) {
    // ONNX keeps names that start with two underscores for tools' own notes.
    if (!known.contains(name) && !name.starts_with("__"))
      fail("its attribute {} is not supported", inQuotes(name));
  }
}

ValueId Importer::item(ValueId list, size_t position) {
  const Writer::Definition& definition = writer_.definition(list);
  if (definition.op == "prim::ListConstruct" && position < definition.operands.size()) {
    return definition.operands[position];
  }
  return writer_.call("aten::__getitem__", {list, writer_.constant({static_cast<int64_t>(position)})});
}

ValueId Importer::wrap(ValueId value, const ElementType& type) {
  if (type.bits < 8) fail("it cannot compute in {}", elementName(type.code));
  return type.bits == 64 ? value
                         : writer_.call("aten::bitwise_and", {value, writer_.constant({type.greatest()})});
}

Symbol Importer::importTensor(const proto::Tensor& stored) {
  const ValueId value = writer_.tensor(stored.name, storage_.tensor(stored));
  const ElementType& type = elementType(stored.elementType);
  if (!type.isCarried()) return {value};
  const ValueId dtype = writer_.constant({scalarTypeCode(type.dtype)});
  if (type.bits >= 8) return {wrap(writer_.call("aten::to", {value, dtype}), type), &type};
  std::vector<ir::Literal> sizes;
  for (const int64_t size : stored.sizes) sizes.push_back({size});
  return {writer_.call("onnx::UnpackTensor",
                       {value, writer_.constant({sizes}), writer_.constant({int64_t{type.bits}}), dtype}),
          &type};
}

Symbol Importer::importConstant(const Use& use) {
  checkAttributes(use, {"value", "value_float", "value_floats", "value_int", "value_ints"});
  if (use.attributes.empty()) fail("it has no value");
  const auto& [name, attribute] = *use.attributes.rbegin();
  if (attribute.tensor) return importTensor(*attribute.tensor);
  const DType dtype = name.starts_with("value_int") ? DType::Int64 : DType::Float32;
  return {writer_.tensor("constant", tensorOfLiteral(attribute.value, dtype))};
}

Symbols Importer::applyRow(const Row& row, Use& use) {
  const std::string_view op = use.node.op;
  checkAttributes(use, row.attributes);
  for (const auto& [name, value] : row.fixed) {
    const auto given = use.attributes.find(name);
    if (given != use.attributes.end() && writer_.constant(given->second.value) != writer_.constant(value)) {
      fail("its attribute {} is supported only as {}", inQuotes(name), ir::printLiteral(value, {}));
    }
  }
  for (size_t k = row.inputs; k < use.inputs.size(); ++k) {
    if (!use.node.inputs[k].empty()) fail("its input {} is not supported", k);
  }
  const ElementType* carried = carriedResult(use);
  for (size_t k = 0; k < use.inputs.size(); ++k) {
    Symbol& input = use.inputs[k];
    if (input.carried == nullptr || input.carried->bits != 64) continue;
    if (isAmong(op, kOpsThatReadTheSign)) input.value = writer_.call("onnx::CheckUnsigned", {input.value});
  }
  if (const ElementType* first = use.inputs.empty() ? nullptr : use.inputs[0].carried) {
    use.locals["carried"] = writer_.constant({first->bits == 64 || first->bits < 8});
  }
  if (row.attributes.contains("results"))
    use.locals["results"] = writer_.constant({std::ssize(use.node.outputs)});
  if (row.attributes.contains("limits")) {
    using Literals = std::vector<ir::Literal>;
    if (carried != nullptr && carried->bits == 64) fail("it cannot give uint64");
    use.locals["limits"] = carried == nullptr
                               ? writer_.none()
                               : writer_.constant({Literals{{carried->least()}, {carried->greatest()}}});
  }

  const ValueId value = evaluate(row.formula, use);
  Symbols results(row.hasSeveralResults ? use.node.outputs.size() : 1, {value});
  for (size_t k = 0; k < results.size(); ++k) {
    if (row.hasSeveralResults) results[k].value = item(value, k);
    if (carried == nullptr || (k > 0 && op != "Split")) continue;
    results[k].carried = carried;
    if (isAmong(op, kOpsThatOverflow)) results[k].value = wrap(results[k].value, *carried);
  }
  return results;
}

ValueId Importer::evaluate(const Formula& formula, const Use& use) {
  Values items;
  switch (formula.kind) {
    case Formula::Kind::Constant: return writer_.constant(formula.constant);
    case Formula::Kind::Call: return evaluateCall(formula, use);
    case Formula::Kind::Input:
      return formula.position < use.inputs.size() ? use.inputs[formula.position].value : writer_.none();
    case Formula::Kind::Inputs:
      for (const Symbol& input : use.inputs) items.push_back(input.value);
      return writer_.list(std::move(items));
    case Formula::Kind::List:
      for (const Formula& part : formula.parts) items.push_back(evaluate(part, use));
      return writer_.list(std::move(items));
    case Formula::Kind::Name: break;
  }
  if (const auto local = use.locals.find(formula.name); local != use.locals.end()) return local->second;
  if (const auto found = use.attributes.find(formula.name); found != use.attributes.end()) {
    return found->second.tensor ? importTensor(*found->second.tensor).value
                                : writer_.constant(found->second.value);
  }
  if (formula.parts.empty()) fail("it needs the attribute '{}'", formula.name);
  return evaluate(formula.parts[0], use);
}

ValueId Importer::evaluateCall(const Formula& formula, const Use& use) {
  Values operands;
  for (const Formula& part : formula.parts) operands.push_back(evaluate(part, use));
  if (formula.name == "aten::either") return operands[writer_.isNone(operands[0]) ? 1 : 0];
  if (formula.name == "aten::given") return operands[writer_.isNone(operands[0]) ? 0 : 1];
  if (formula.name == "aten::dtype") {
    const ir::Literal given = writer_.definition(operands[0]).literal.value_or(ir::Literal());
    const auto* code = std::get_if<int64_t>(&given.value);
    if (code == nullptr || *code == 0) return writer_.none();
    return writer_.constant({scalarTypeCode(elementType(*code).dtype)});
  }
  if (formula.name == "aten::chain") {
    if (use.inputs.empty()) fail("it needs an input");
    ValueId total = use.inputs[0].value;
    for (size_t k = 1; k < use.inputs.size(); ++k) {
      total =
          writer_.call(std::get<std::string>(formula.parts[0].constant.value), {total, use.inputs[k].value});
    }
    return total;
  }
  return callOrWhole(writer_, formula.name, std::move(operands));
}

}  // namespace frit::onnx
