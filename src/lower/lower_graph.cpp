#include "lower/lower_graph.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "base/error.h"
#include "lower/blocks.h"
#include "lower/guards.h"
#include "lower/lower_op.h"
#include "lower/refusals.h"

namespace frit {
namespace {

constexpr int kMaxListNesting = 8;
/// A loop that is written out for more steps than this would take minutes to plan.
constexpr int64_t kMaxUnrolledSteps = 10'000;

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

bool isScalarType(const ir::Type& type) {
  using Kind = ir::Type::Kind;
  return type.kind == Kind::Int || type.kind == Kind::Float || type.kind == Kind::Bool ||
         type.kind == Kind::Scalar;
}

bool selectsByData(const Operand::List& operands) {
  return operands.size() == 3 && operands[2].isNumber() && operands[2].number().runtime;
}

/// Runs the nodes in order. A node that fails leaves its results undefined and the walk goes on, so that one
/// message can name every op that is refused.
class GraphWalker {
 public:
  /// `root` is the graph's body, or that of one of its loops.
  GraphWalker(const ir::Graph& graph, const ir::Block& root, Lowering& lowering)
      : graph_(graph),
        root_(root),
        program_(lowering.program()),
        lowering_(lowering),
        values_(graph.values.size()),
        isInput_(graph.values.size()) {
    lowering.whereabouts = [this](bool withLive) { return whereabouts(withLive); };
  }
  GraphWalker(const GraphWalker&) = delete;
  GraphWalker& operator=(const GraphWalker&) = delete;

  void run(const std::vector<Operand>& arguments) {
    defineInputs(arguments);
    runRoot();
    for (const ir::ValueId id : root_.outputs) addOutput(values_[id].value_or(Operand()));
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
  void runLoop(const ir::Node& node, Operand::List& operands);
  void runChunk(const ir::Node& node, Operand::List& operands);
  void runConcat(const ir::Node& node, Operand::List& operands);
  void runFormat(const ir::Node& node, Operand::List& operands);

  void defineInputs(const std::vector<Operand>& arguments);
  Whereabouts whereabouts(bool withLive);
  Operand::List runStep(const Call& step);
  Operand::List unrollLoop(const ir::Block& body, const Operand::List& operands);
  void runRoot();
  void runBlock(const ir::Block& block);
  void runNode(const ir::Node& node);
  void enter(const ir::Node& node, const ir::Block& block, const Operand::List& operands);
  void nameUnknownOps(const ir::Node& node);
  Operand applyAsAnnotated(const ir::Node& node, Operand::List operands);
  void define(const ir::Node& node, Operand result);
  void defineEach(const std::vector<ir::ValueId>& ids, const Operand::List& results);
  void addOutput(const Operand& value);

  const ir::Graph& graph_;
  const ir::Block& root_;
  Program& program_;
  Lowering& lowering_;
  std::vector<std::optional<Operand>> values_;
  std::vector<bool> isInput_;
  std::vector<std::string> problems_;
  const ir::Node* node_ = nullptr;  ///< The one being lowered.
  int position_ = 0;                ///< In `root_`, of that node or of the one that holds it.
  std::vector<int> lastUses_;       ///< Worked out at the first cut.
  int64_t unrolledSteps_ = 0;       ///< Of all loops together, since they may nest.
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
      {"prim::Loop", &GraphWalker::runLoop},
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
  // Data may choose either branch later, so neither may hide an unknown op.
  const size_t known = problems_.size();
  if (lowering_.mayFollowFromData(operands[0].number())) nameUnknownOps(node);
  if (problems_.size() == known) enter(node, node.blocks[operands[0].boolean() ? 0 : 1], {});
}

/// The operands are the most steps, the first condition and the carried values. What the block gives after
/// the condition and those is stacked.
void GraphWalker::runLoop(const ir::Node& node, Operand::List& operands) {
  if (operands.size() < 2 || node.blocks.size() != 1) fail("expected a count, a condition and a block");
  const ir::Block& body = node.blocks[0];
  const size_t carried = operands.size() - 2;
  if (body.inputs.size() != carried + 1 || body.outputs.size() != node.outputs.size() + 1 ||
      node.outputs.size() < carried)
    fail("its block and its results do not fit its {} carried values", carried);
  const auto isPlain = [](const Operand& value) { return value.isTensor() || value.isNumber(); };
  if (mutates(body) || !std::ranges::all_of(operands, isPlain)) {
    const Operand::List results = unrollLoop(body, operands);
    if (problems_.empty()) defineEach(node.outputs, results);
    return;
  }

  const auto current = [&](ir::ValueId id) {
    return lowering_.aliases().current(values_[id].value_or(Operand()));
  };
  LoopOperands given{.steps = compute({}, [&](const Indices&) {
                       return select(operands[1].number().expr(DType::Bool),
                                     operands[0].number().expr(DType::Int64), 0);
                     })};
  for (const ir::ValueId id : std::span(node.inputs).subspan(2))
    given.carried.push_back(current(id).tensor());
  std::vector<std::pair<ir::ValueId, Lower>> captures;
  for (const ir::ValueId id : outerValues(body, values_.size())) {
    if (!values_[id]) return nameUnknownOps(node);
    captures.emplace_back(id, captureValue(current(id), given.captured, 1 + carried));
  }
  const Lower lowerStep = [&graph = graph_, &body, captures](const Call& step) {
    GraphWalker walker(graph, body, step.lowering());
    for (const auto& [id, rebuild] : captures) walker.values_[id] = rebuild(step);
    return walker.runStep(step);
  };
  const std::vector<StageRef> results = lowering_.runLoop(
      {.body = lowerStep, .joined = node.outputs.size() - carried, .conditional = true}, given);
  lowering_.commit(Operand::List(results.begin(), results.end()), node.op, node.line);
  for (size_t k = 0; k < results.size(); ++k) {
    const bool isNumber = k < carried && isScalarType(graph_.values[body.inputs[k + 1]].type);
    values_[node.outputs[k]] = isNumber ? Operand(lowering_.numberOf(results[k])) : Operand(results[k]);
  }
}

/// Lowers `root_` as the body of a loop.
Operand::List GraphWalker::runStep(const Call& step) {
  for (size_t k = 0; k < root_.inputs.size(); ++k) {
    const bool isNumber = isScalarType(graph_.values[root_.inputs[k]].type);
    if (isNumber && step[k].tensor().rank() != 0) fail("a carried number is given as a tensor");
    values_[root_.inputs[k]] = isNumber ? Operand(lowering_.numberOf(step[k].tensor())) : step[k];
  }
  runRoot();
  Operand::List results;
  for (const ir::ValueId id : root_.outputs) {
    const Operand value = values_[id].value_or(Operand());
    if (results.empty()) {
      results.emplace_back(compute({}, [&](const Indices&) { return value.number().expr(DType::Bool); }));
    } else {
      results.push_back(
          results.size() < root_.inputs.size() ? value : step.op("aten::unsqueeze", {value.tensor(), 0}));
    }
  }
  return results;
}

/// Writes the steps out one after another, so that they may change what they like.
Operand::List GraphWalker::unrollLoop(const ir::Block& body, const Operand::List& operands) {
  Operand::List state(operands.begin() + 1, operands.end());  // The condition, and the carried values.
  std::vector<Operand::List> stacked(body.outputs.size() - state.size());
  for (int64_t step = 0; problems_.empty() && step < operands[0].integer() && state[0].boolean(); ++step) {
    if (++unrolledSteps_ > kMaxUnrolledSteps) {
      fail(
          "a loop that changes a tensor or a list is written out, and this one takes more "
          "than {} steps",
          kMaxUnrolledSteps);
    }
    state[0] = varyingInteger(step);
    defineEach(body.inputs, state);
    runBlock(body);
    for (size_t k = 0; k < body.outputs.size(); ++k) {
      const Operand value = values_[body.outputs[k]].value_or(Operand());
      (k < state.size() ? state[k] : stacked[k - state.size()].emplace_back()) = value;
    }
  }
  state.erase(state.begin());
  for (size_t k = 0; problems_.empty() && k < stacked.size(); ++k)
    state.push_back(lowering_.apply("aten::stack", {Operand(stacked[k]), 0}));
  return state;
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
  for (const ir::ValueId module : graph_.body.inputs) {
    values_[module].emplace();
    isInput_[module] = true;
  }
  auto argument = arguments.begin();
  for (const ir::Input& input : graph_.inputs) {
    values_[input.value] = lowering_.admit(input.bound ? constantStage(*input.bound) : *argument++);
    isInput_[input.value] = true;
  }
}

Whereabouts GraphWalker::whereabouts(bool withLive) {
  Whereabouts place{{node_->op, node_->line, node_->label}};
  if (withLive && lastUses_.empty()) lastUses_ = lastUses(root_, values_.size());
  for (size_t id = 0; withLive && id < values_.size(); ++id) {
    if (lastUses_[id] >= position_ && values_[id]) place.live.push_back(values_[id].value_or(Operand()));
  }
  return place;
}

void GraphWalker::runRoot() {
  try {
    runBlock(root_);
  } catch (const OpenCut&) {
    // An unknown op is refused now, and not when a call first gets that far.
    for (const ir::Node& node : std::span(root_.nodes).subspan(position_ + 1)) {
      if (node.op != "prim::If") nameUnknownOps(node);
    }
    if (problems_.empty()) throw;
  }
  if (!problems_.empty()) fail("{}", fmt::join(problems_, "\n"));
}

void GraphWalker::runBlock(const ir::Block& block) {
  const ir::Node* const holder = node_;
  for (const ir::Node& node : block.nodes) {
    if (node.outputs.size() == 1 && isInput_[node.outputs[0]]) continue;
    node_ = &node;
    if (&block == &root_) position_ = static_cast<int>(&node - block.nodes.data());
    try {
      runNode(node);
    } catch (const Error& error) {
      problems_.push_back(fmt::format("{}: {}", ir::locate(graph_, node), error.what()));
    }
  }
  node_ = holder;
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
  if (&root_ != &graph_.body && node.op == "aten::select" && selectsByData(operands)) {
    // Nothing in a loop's body is written to, so a gather does as well as a view, and needs no cut.
    Operand::List indices(wrapDim(operands[1].integer(), operands[0].tensor().rank()));
    indices.emplace_back(operands[2].tensor());
    define(node, lowering_.apply("aten::index", {operands[0], Operand(std::move(indices))}));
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
  lowering_.commit(result, node.op, node.line, node.label);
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
                  bool trackAliases, Cuts* cuts) {
  if (cuts != nullptr) *cuts = {.answers = cuts->answers, .guesses = cuts->guesses};
  Program program;
  program.file = graph.file;
  Lowering lowering(program, device, trackAliases, cuts);
  try {
    GraphWalker(graph, graph.body, lowering).run(arguments);
  } catch (const OpenCut&) {
    program.outputs.clear();
  }
  return program;
}

}  // namespace

Program lowerGraph(const ir::Graph& graph, std::vector<Operand> arguments, Device::Kind device, Cuts* cuts) {
  // The answers are for these sizes alone, and the graph's first cut has asked for aliases.
  if (cuts != nullptr && !cuts->answers.empty()) return lowerOnce(graph, arguments, device, true, cuts);
  return lowerGuarded(graph, arguments, [&](const std::vector<Operand>& given) {
    try {
      return lowerOnce(graph, given, device, false, cuts);
    } catch (const Aliases::Needed&) {
      return lowerOnce(graph, given, device, true, cuts);
    }
  });
}

}  // namespace frit
