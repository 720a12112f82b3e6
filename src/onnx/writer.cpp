#include "onnx/writer.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "graph/literal.h"
#include "graph/type.h"

namespace frit::onnx {
namespace {

/// Shapes, axes and paddings are this short. They are part of the graph's text, and not weights.
constexpr int64_t kMaxLiteralElements = 16;

std::string typeNameOf(const ir::Literal& literal) {
  if (const auto* items = std::get_if<std::vector<ir::Literal>>(&literal.value)) {
    return (items->empty() ? "int" : typeNameOf(items->front())) + "[]";
  }
  constexpr std::array kNames{"NoneType", "bool", "int", "float", "str"};
  return kNames.at(literal.value.index());
}

std::optional<Shape> integersOf(const ir::Literal& literal) {
  if (const auto* tensor = std::get_if<Tensor>(&literal.value)) {
    return Shape(tensor->data<int64_t>(), tensor->data<int64_t>() + tensor->numel());
  }
  const auto* items = std::get_if<std::vector<ir::Literal>>(&literal.value);
  if (items == nullptr) return std::nullopt;
  Shape integers;
  for (const ir::Literal& item : *items) {
    if (!std::holds_alternative<int64_t>(item.value)) return std::nullopt;
    integers.push_back(std::get<int64_t>(item.value));
  }
  return integers;
}

const char* resultTypeName(std::string_view op) {
  if (op == "aten::Bool") return "bool";
  if (op == "aten::Int" || op == "aten::size" || op == "aten::len" || op == "aten::numel") return "int";
  return op == "prim::ListConstruct" ? "Tensor[]" : "Tensor";
}

bool readsOnlySizes(std::string_view op) { return op == "onnx::Shape" || op == "aten::numel"; }
bool drawsNumbers(std::string_view op) { return op.starts_with("onnx::Random"); }

void removeUnused(ir::Block& block, std::vector<bool>& used) {
  for (const ValueId output : block.outputs) used[output] = true;
  std::vector<ir::Node> kept;
  for (auto node = block.nodes.rbegin(); node != block.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId output) { return used[output]; })) continue;
    for (ir::Block& inner : node->blocks) removeUnused(inner, used);
    for (const ValueId input : node->inputs) used[input] = true;
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  block.nodes = std::move(kept);
}

}  // namespace

Writer::Writer(std::string file) : open_(1) { graph_.file = std::move(file); }

ValueId Writer::addValue(ir::Type type, Definition definition, std::string_view name) {
  const auto value = static_cast<ValueId>(graph_.values.size());
  std::string unique = name.empty() ? std::to_string(value) : std::string(name);
  std::ranges::replace_if(
      unique,
      [](const char& letter) {
        return !ir::isName({&letter, 1}) || (letter & 0x80) != 0;
      },
      '_');
  while (!graph_.names.emplace(unique, value).second) unique += fmt::format(".{}", value);
  graph_.values.push_back({std::move(unique), std::move(type)});
  definitions_.push_back(std::move(definition));
  return value;
}

ValueId Writer::input(std::string_view name, ir::Type type) {
  const ValueId value = addValue(std::move(type), {}, name);
  graph_.body.inputs.push_back(value);
  graph_.inputs.push_back({std::string(name), value});
  return value;
}

// Constants go in the graph's body, which every block sees. The node that holds an open block comes later.
ValueId Writer::addConstant(const std::string& key, const ir::Literal& literal, ir::Type type) {
  if (const auto known = constants_.find(key); known != constants_.end()) return known->second;
  ir::Node node{"prim::Constant"};
  if (type.kind != ir::Type::Kind::None) node.attributes["value"] = literal;
  Definition definition{Source::Constants};
  if (type.kind != ir::Type::Kind::Tensor) definition.literal = literal;
  definition.integers = integersOf(literal);
  node.outputs = {addValue(std::move(type), std::move(definition))};
  return constants_[key] = open_.front().nodes.emplace_back(std::move(node)).outputs[0];
}

ValueId Writer::constant(const ir::Literal& literal) {
  return addConstant(ir::printLiteral(literal, {}), literal, ir::namedType(typeNameOf(literal)));
}

ValueId Writer::tensor(std::string_view name, const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  const ir::Type type = ir::tensorType(dtype, tensor.sizes());
  if (dtype == DType::Int64 && tensor.sizes().size() == 1 && tensor.numel() <= kMaxLiteralElements) {
    return addConstant("Long" + str(*integersOf({tensor})), {tensor}, type);
  }
  if (tensor.numel() == 1) {
    // It becomes a literal in a kernel, as a Python number does.
    const Scalar element = readElement(tensor.data(), dtype, 0);
    const ir::Literal sizes{std::vector<ir::Literal>(tensor.sizes().size(), {int64_t{1}})};
    const ir::Literal number =
        isFloating(dtype) ? ir::Literal{element.real()} : ir::Literal{element.integer()};
    const ValueId value =
        addCall("aten::full", {constant(sizes), constant(number), constant({scalarTypeCode(dtype)})},
                Source::Constants, 0);
    if (tensor.sizes().empty()) definitions_[value].number = convert(element, dtype, DType::Float64).real();
    return value;
  }
  const auto [entry, isNew] = bound_.try_emplace(&tensor.sizes());
  if (isNew) {
    entry->second = input(name, type);
    definitions_[entry->second].source = Source::Constants;
    graph_.inputs.back().name = graph_.values[entry->second].name;  // subgraphs may repeat a name
    graph_.inputs.back().bound = tensor;
  }
  return entry->second;
}

ValueId Writer::addCall(const std::string& op, Values operands, Source source, size_t depth) {
  std::pair key(op, std::move(operands));
  for (size_t outer = 0; outer <= depth; ++outer) {
    if (const auto known = open_[outer].calls.find(key); known != open_[outer].calls.end())
      return known->second;
  }
  const ValueId value = addValue(ir::namedType(resultTypeName(op)), {source, op, key.second});
  open_[depth].nodes.push_back({.op = op, .inputs = key.second, .outputs = {value}, .label = label_});
  if (!drawsNumbers(op)) open_[depth].calls.emplace(std::move(key), value);
  return value;
}

ValueId Writer::call(const std::string& op, Values operands) {
  Source source = drawsNumbers(op) ? Source::Data : Source::Constants;
  for (const ValueId operand : operands) source = std::max(source, definitions_[operand].source);
  if (readsOnlySizes(op)) source = Source::Sizes;
  // Where arithmetic on sizes meets data, it is worked out, so that a kernel gets only its result.
  for (ValueId& operand : operands) {
    if (source == Source::Data && definitions_[operand].source == Source::Sizes) {
      operand = addCall("onnx::Settle", {operand}, Source::Data, open_.size() - 1);
    }
  }
  return addCall(op, std::move(operands), source, open_.size() - 1);
}

ir::Block Writer::block(const std::vector<const char*>& inputs,
                        const std::function<Values(const Values&)>& fill) {
  ir::Block block;
  for (const char* type : inputs) block.inputs.push_back(addValue(ir::namedType(type), {}));
  open_.emplace_back();
  try {
    block.outputs = fill(block.inputs);
  } catch (...) {
    open_.pop_back();
    throw;
  }
  block.nodes = std::move(open_.back().nodes);
  open_.pop_back();
  return block;
}

Values Writer::control(const std::string& op, Values operands, std::vector<ir::Block> blocks,
                       size_t results) {
  Values outputs(results);
  for (ValueId& output : outputs) output = addValue({}, {});
  open_.back().nodes.push_back({.op = op,
                                .inputs = std::move(operands),
                                .outputs = outputs,
                                .blocks = std::move(blocks),
                                .label = label_});
  return outputs;
}

bool Writer::isNone(ValueId value) const { return graph_.values[value].type.kind == ir::Type::Kind::None; }

bool Writer::holdSame(ValueId a, ValueId b) const {
  return a == b || (definitions_[a].integers && definitions_[a].integers == definitions_[b].integers);
}

ir::Graph Writer::finish(Values outputs) && {
  graph_.body.nodes = std::move(open_.front().nodes);
  graph_.body.outputs = std::move(outputs);
  std::vector<bool> used(graph_.values.size());
  removeUnused(graph_.body, used);
  return std::move(graph_);
}

}  // namespace frit::onnx
