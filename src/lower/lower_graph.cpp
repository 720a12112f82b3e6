#include "lower/lower_graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "base/error.h"
#include "lower/guards.h"
#include "lower/lower_op.h"
#include "lower/refusals.h"

namespace frit {
namespace {

constexpr int kMaxListNesting = 8;

/// A tensor of rank 0 in one of Python's three dtypes is taken for a Python number, as the text prints both
/// alike. See GraphWalker::applyAsAnnotated.
Operand tensorLiteral(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (!tensor.sizes().empty() || isQuantized(dtype)) return constantStage(tensor);
  const Scalar value = readElement(tensor.data(), dtype, 0);
  if (dtype == DType::Bool || dtype == DType::Int64 || dtype == DType::Float64) return Number{dtype, value};
  return compute({}, [&](const Indices&) { return constant(dtype, value); });
}

Operand literalOperand(const ir::Literal& literal) {
  const auto convertOne = []<class T>(const T& value) -> Operand {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return {};
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return tensorLiteral(value);
    } else if constexpr (std::is_same_v<T, std::vector<ir::Literal>>) {
      Operand::List items;
      for (const ir::Literal& item : value) items.push_back(literalOperand(item));
      return items;
    } else {
      return value;
    }
  };
  return std::visit(convertOne, literal.value);
}

Operand attributeOf(const ir::Node& node, const std::string& name) {
  const auto found = node.attributes.find(name);
  return found == node.attributes.end() ? Operand() : literalOperand(found->second);
}

void checkListNesting(const Operand::List& items, int depth = 1) {
  if (depth > kMaxListNesting) fail("lists and tuples are nested more than {} deep", kMaxListNesting);
  for (const Operand& item : items) {
    if (item.isList()) checkListNesting(item.list(), depth + 1);
  }
}

std::optional<DType> dtypeIfAny(const Operand& operand) {
  if (operand.isNumber()) return operand.number().dtype;
  return operand.isTensor() ? std::optional(operand.tensor().dtype()) : std::nullopt;
}

/// Runs the nodes in order. A node that fails leaves its results undefined and the walk goes on, so that one
/// message can name every op that is refused.
class GraphWalker {
 public:
  GraphWalker(const ir::Graph& graph, Program& program, Device::Kind device, bool trackAliases)
      : graph_(graph),
        program_(program),
        lowering_(program, device, trackAliases),
        values_(graph.values.size()) {}

  void run(const std::vector<Operand>& arguments) {
    defineInputs(arguments);
    runBlock(graph_.body);
    if (!problems_.empty()) fail("{}", fmt::join(problems_, "\n"));
    for (const ir::ValueId id : graph_.body.outputs) addOutput(values_[id].value_or(Operand()));
    program_.writeBacks = lowering_.aliases().writeBacks();
  }

 private:
  /// Lowers a node that is about the graph's structure, or reads attributes, and so is not in the registry.
  using Primitive = void (GraphWalker::*)(const ir::Node&, Operand::List&);
  static Primitive findPrimitive(const ir::Node& node);
  void runConstant(const ir::Node& node, Operand::List& operands);
  void runConstruct(const ir::Node& node, Operand::List& operands);
  void runUnpack(const ir::Node& node, Operand::List& operands);
  void runIdentity(const ir::Node& node, Operand::List& operands);
  void runGuard(const ir::Node& node, Operand::List& operands);
  void runAssumption(const ir::Node& node, Operand::List& operands);
  void runSubgraph(const ir::Node& node, Operand::List& operands);
  void runIf(const ir::Node& node, Operand::List& operands);
  void runChunk(const ir::Node& node, Operand::List& operands);
  void runConcat(const ir::Node& node, Operand::List& operands);
  void runFormat(const ir::Node& node, Operand::List& operands);

  void defineInputs(const std::vector<Operand>& arguments);
  Operand admit(const Operand& input);
  void runBlock(const ir::Block& block);
  void runNode(const ir::Node& node);
  void enter(const ir::Node& node, const ir::Block& block, const Operand::List& operands);
  void nameUnknownOps(const ir::Node& node);
  Operand applyAsAnnotated(const ir::Node& node, Operand::List operands);
  void define(const ir::Node& node, Operand result);
  void defineEach(const std::vector<ir::ValueId>& ids, const Operand::List& results);
  void addOutput(const Operand& value);

  const ir::Graph& graph_;
  Program& program_;
  Lowering lowering_;
  std::vector<std::optional<Operand>> values_;
  std::vector<std::string> problems_;
};

GraphWalker::Primitive GraphWalker::findPrimitive(const ir::Node& node) {
  static const std::unordered_map<std::string_view, Primitive> kPrimitives{
      {"prim::Constant", &GraphWalker::runConstant},
      {"prim::GetAttr",
       &GraphWalker::runConstant},  // Of a module, which is None. Those of tensors are inputs.
      {"prim::ListConstruct", &GraphWalker::runConstruct},
      {"prim::TupleConstruct", &GraphWalker::runConstruct},
      {"prim::ListUnpack", &GraphWalker::runUnpack},
      {"prim::TupleUnpack", &GraphWalker::runUnpack},
      {"prim::profile", &GraphWalker::runIdentity},
      {"prim::TypeCheck", &GraphWalker::runGuard},
      {"prim::RequiresGradCheck", &GraphWalker::runGuard},
      {"prim::TensorExprDynamicGuard", &GraphWalker::runGuard},
      {"frit::guard", &GraphWalker::runAssumption},
      {"prim::TensorExprGroup", &GraphWalker::runSubgraph},
      {"prim::FusionGroup", &GraphWalker::runSubgraph},
      {"prim::DifferentiableGraph", &GraphWalker::runSubgraph},
      {"prim::If", &GraphWalker::runIf},
      {"prim::ConstantChunk", &GraphWalker::runChunk},
      {"prim::FusedConcat", &GraphWalker::runConcat},
      {"aten::format", &GraphWalker::runFormat},
  };
  const auto found = kPrimitives.find(node.op);
  return found == kPrimitives.end() ? nullptr : found->second;
}

void GraphWalker::runConstant(const ir::Node& node, Operand::List& /*operands*/) {
  define(node, attributeOf(node, "value"));
}

void GraphWalker::runConstruct(const ir::Node& node, Operand::List& operands) {
  checkListNesting(operands);
  defineEach(node.outputs, {Operand(std::move(operands))});
}

void GraphWalker::runUnpack(const ir::Node& node, Operand::List& operands) {
  if (operands.size() != 1) fail("expected 1 operand, got {}", operands.size());
  defineEach(node.outputs, operands[0].list());
}

void GraphWalker::runIdentity(const ir::Node& node, Operand::List& operands) {
  defineEach(node.outputs, operands);
}

/// Every guard passes: the fallback behind it is not printed, and Frit takes any types.
void GraphWalker::runGuard(const ir::Node& node, Operand::List& operands) {
  if (node.outputs.size() == 1) operands.clear();
  operands.emplace_back(true);
  defineEach(node.outputs, operands);
}

/// What a trace assumed, and the line of Python that did.
void GraphWalker::runAssumption(const ir::Node& node, Operand::List& operands) {
  if (operands.size() != 2) fail("expected a condition and a description");
  if (!operands[0].boolean()) fail("{}", operands[1].string());
  defineEach(node.outputs, {});
}

void GraphWalker::runSubgraph(const ir::Node& node, Operand::List& operands) {
  if (node.blocks.size() != 1) fail("its subgraph is missing");
  enter(node, node.blocks[0], operands);
}

void GraphWalker::runIf(const ir::Node& node, Operand::List& operands) {
  if (operands.size() != 1 || node.blocks.size() != 2) fail("expected a condition and two blocks");
  enter(node, node.blocks[operands[0].boolean() ? 0 : 1], {});
}

void GraphWalker::runChunk(const ir::Node& node, Operand::List& operands) {
  operands.insert(operands.end(), {attributeOf(node, "chunks"), attributeOf(node, "dim")});
  const Operand chunks = lowering_.apply("aten::chunk", operands);
  lowering_.commit(chunks, node.op, node.line);
  defineEach(node.outputs, chunks.list());
}

void GraphWalker::runConcat(const ir::Node& node, Operand::List& operands) {
  define(node, lowering_.apply("aten::cat", {Operand(operands), attributeOf(node, "dim")}));
}

/// Scripts format only the messages of exceptions, for which the pattern will do.
void GraphWalker::runFormat(const ir::Node& node, Operand::List& operands) {
  define(node, operands.empty() ? Operand() : operands[0]);
}

void GraphWalker::defineInputs(const std::vector<Operand>& arguments) {
  const size_t expected =
      std::ranges::count_if(graph_.inputs, [](const ir::Input& input) { return !input.bound; });
  if (arguments.size() != expected) fail("the graph takes {} inputs, got {}", expected, arguments.size());
  for (const ir::ValueId module : graph_.body.inputs) values_[module].emplace();
  auto argument = arguments.begin();
  for (const ir::Input& input : graph_.inputs) {
    values_[input.value] = admit(input.bound ? constantStage(*input.bound) : *argument++);
  }
}

Operand GraphWalker::admit(const Operand& input) {
  if (input.isNumber()) {
    Number number = input.number();
    number.varying = true;
    if (number.runtime) {
      number.read = &program_.readFloats;
      admit(StageRef(number.runtime->stage));
    }
    return number;
  }
  if (input.isTensor()) {
    const StageRef tensor = input.tensor();
    tensor->id = -1;  // An earlier attempt may have numbered it.
    lowering_.commit(lowering_.aliases().allocate(tensor, tensor->strides), "input", 0);
  }
  return input;
}

void GraphWalker::runBlock(const ir::Block& block) {
  for (const ir::Node& node : block.nodes) {
    const bool definesInput = node.outputs.size() == 1 && values_[node.outputs[0]];
    if (definesInput) continue;
    try {
      runNode(node);
    } catch (const Error& error) {
      problems_.push_back(fmt::format("{}: {}", ir::locate(graph_, node), error.what()));
    }
  }
}

void GraphWalker::runNode(const ir::Node& node) {
  const Primitive primitive = findPrimitive(node);
  const bool defined =
      std::ranges::all_of(node.inputs, [&](ir::ValueId id) { return values_[id].has_value(); });
  if (!defined || (primitive == nullptr && !lowering_.knows(node.op))) {
    nameUnknownOps(node);
    return;
  }
  Operand::List operands;
  operands.reserve(node.inputs.size());
  for (const ir::ValueId id : node.inputs) operands.push_back(values_[id].value_or(Operand()));
  if (primitive != nullptr) {
    (this->*primitive)(node, operands);
    return;
  }
  if (operands.empty() || outOfPlaceName(node.op).empty()) {
    define(node, applyAsAnnotated(node, std::move(operands)));
    return;
  }
  const Operand result = lowering_.apply(node.op, operands);
  // A trace updates sizes in place, as in `width += 1`.
  if (operands[0].isNumber()) values_[node.inputs[0]] = result;
  define(node, result);
}

void GraphWalker::enter(const ir::Node& node, const ir::Block& block, const Operand::List& operands) {
  defineEach(block.inputs, operands);
  runBlock(block);
  if (block.outputs.size() != node.outputs.size()) {
    fail("expected its block to give {} values, got {}", node.outputs.size(), block.outputs.size());
  }
  for (size_t result = 0; result < node.outputs.size(); ++result) {
    values_[node.outputs[result]] = values_[block.outputs[result]];
  }
}

void GraphWalker::nameUnknownOps(const ir::Node& node) {
  if (findPrimitive(node) == nullptr && !lowering_.knows(node.op)) {
    problems_.push_back(fmt::format("{}: {}", ir::locate(graph_, node), refusalFor(node.op)));
  }
  for (const ir::Block& block : node.blocks) {
    for (const ir::Node& inner : block.nodes) nameUnknownOps(inner);
  }
}

/// A tensor of rank 0 has more say in type promotion than a Python number has. Where the result's dtype is
/// not the annotated one, and would be if some of the numbers were tensors, then that is what they are.
Operand GraphWalker::applyAsAnnotated(const ir::Node& node, Operand::List operands) {
  constexpr size_t kMaxDoubtful = 3;
  std::optional<DType> annotated =
      node.outputs.size() == 1 ? graph_.values[node.outputs[0]].type.dtype : std::nullopt;
  std::vector<size_t> doubtful;
  for (size_t position = 0; annotated && position < operands.size(); ++position) {
    const ir::Type& type = graph_.values[node.inputs[position]].type;
    // Annotations that were made for other dtypes say nothing about this call.
    if (operands[position].isTensor() && type.dtype != dtypeIfAny(operands[position])) annotated.reset();
    if (operands[position].isNumber() && type.kind == ir::Type::Kind::Tensor) doubtful.push_back(position);
  }
  if (!annotated || doubtful.empty() || doubtful.size() > kMaxDoubtful)
    return lowering_.apply(node.op, std::move(operands));

  Operand result = lowering_.apply(node.op, operands);
  for (unsigned subset = 1; dtypeIfAny(result) != annotated && subset < 1U << doubtful.size(); ++subset) {
    Operand::List changed = operands;
    for (size_t bit = 0; bit < doubtful.size(); ++bit) {
      if ((subset >> bit & 1U) != 0) changed[doubtful[bit]] = operands[doubtful[bit]].tensor();
    }
    const size_t counted = program_.counters.size();
    Operand other = lowering_.apply(node.op, std::move(changed));
    program_.counters.resize(counted);
    if (dtypeIfAny(other) == annotated) return other;
  }
  return result;
}

void GraphWalker::define(const ir::Node& node, Operand result) {
  lowering_.commit(result, node.op, node.line);
  if (node.outputs.size() == 1) {
    // A script's `2 ** 3` is a float.
    const bool real = graph_.values[node.outputs[0]].type.kind == ir::Type::Kind::Float;
    if (real && dtypeIfAny(result) == DType::Int64) result = lowering_.apply("aten::Float", {result});
    values_[node.outputs[0]] = std::move(result);
  } else if (!node.outputs.empty()) {
    defineEach(node.outputs, result.isList() ? result.list() : Operand::List{result});
  }
}

void GraphWalker::defineEach(const std::vector<ir::ValueId>& ids, const Operand::List& results) {
  if (ids.size() != results.size()) fail("expected {} values, got {}", ids.size(), results.size());
  for (size_t position = 0; position < ids.size(); ++position) values_[ids[position]] = results[position];
}

void GraphWalker::addOutput(const Operand& value) {
  if (value.isList()) {
    for (const Operand& item : value.list()) addOutput(item);
  } else if (value.isString()) {
    fail("a graph can return only tensors and numbers, got a string");
  } else if (!value.isNone()) {
    program_.outputs.push_back(lowering_.aliases().current(value).tensor());
    lowering_.commit(program_.outputs.back(), "output", 0);
  }
}

Program lowerOnce(const ir::Graph& graph, const std::vector<Operand>& arguments, Device::Kind device,
                  bool trackAliases) {
  Program program;
  program.file = graph.file;
  GraphWalker(graph, program, device, trackAliases).run(arguments);
  return program;
}

}  // namespace

Program lowerGraph(const ir::Graph& graph, std::vector<Operand> arguments, Device::Kind device) {
  return lowerGuarded(graph, arguments, [&](const std::vector<Operand>& given) {
    try {
      return lowerOnce(graph, given, device, false);
    } catch (const Aliases::Needed&) {
      return lowerOnce(graph, given, device, true);
    }
  });
}

}  // namespace frit
