#include "loopnest/store_printer.h"

#include <algorithm>

#include "base/error.h"
#include "emit/templates.h"

namespace frit::loopnest {
namespace {

/// With at most 16 lanes, a multiple of a step this small fits in a lane of 32 bits.
constexpr int64_t kMaxLaneStep = 1 << 20;

/// How much an Int64 value grows from one lane to the next. Null if that differs between lanes.
Expr laneStep(const Expr& value, const SymbolRef& lanes) {
  if (!lanes || !uses(value, lanes)) return integer(0);
  if (value->stage == lanes) return integer(1);
  if (value->op != Op::Add && value->op != Op::Sub && value->op != Op::Mul) return {};
  const auto& [a, b, unused] = value->operands;
  const Expr left = laneStep(a, lanes);
  const Expr right = laneStep(b, lanes);
  if (!left || !right) return {};
  if (value->op != Op::Mul) return simplify(apply(value->op, left, right));
  if (uses(a, lanes) && uses(b, lanes)) return {};
  return simplify(uses(a, lanes) ? left * b : a * right);
}

class StorePrinter {
 public:
  explicit StorePrinter(Scope& scope) : scope_(scope), mask_(scope.isTail ? "active" : "") {}

  std::string print(const Statement& store) {
    Expr guard;
    for (const Expr& condition : store.guards) guard = both(guard, condition);
    if (!guard) return assignment(store);
    // Past this test some lane is in range, so loads that all lanes share are safe.
    const ValueNumber passes = value(guard);
    if (vectors_[passes]) mask_ = maskWith(passes);
    const std::string test = vectors_[passes] ? "any(" + mask_ + ")" : name(passes);
    const std::string before = std::exchange(lines_, "");
    return before +
           fillTemplate("nest_block.cpp", {{"head", "if (" + test + ") "}, {"body", assignment(store)}});
  }

 private:
  /// Where lane 0 of an access is, and how the other lanes lie: `step` apart, or else at `offsets` from it.
  struct Address {
    std::string pointer;
    std::string step;
    std::string offsets;
  };

  Printer printer() const { return {code_, vectors_, origins_}; }
  std::string name(ValueNumber number, bool asVector = false) const {
    return printer().name(number, Printer::kNoCopy, asVector);
  }
  bool varies(const Expr& node) const { return scope_.lanes && uses(node, scope_.lanes); }

  /// The lanes that exist and pass `guard`, or nothing if that is all of them.
  std::string maskWith(ValueNumber guard) const {
    if (guard < 0) return mask_;
    return name(guard, true) + (mask_.empty() ? "" : " & " + mask_);
  }

  /// An Int64 value that all lanes share, or lane 0 of one with a `laneStep`.
  std::string index(const Expr& node, bool isFactor = false) {
    if (const auto known = knownInteger(node); known && *known >= 0) return std::to_string(*known);
    if (node->stage && symbolOf(node)->role == Symbol::Role::Axis) return scope_.names.at(symbolOf(node));
    if (node->stage && isInvariant(node)) return scope_.parameter(node);
    if (node->op != Op::Add && node->op != Op::Sub && node->op != Op::Mul) return name(value(node));
    const std::string left = index(node->operands[0], node->op == Op::Mul);
    const std::string sum =
        fmt::format("{} {} {}", left, facts(node->op).infix, index(node->operands[1], node->op != Op::Add));
    return isFactor && node->op != Op::Mul ? "(" + sum + ")" : sum;
  }

  Address address(const Expr& element) {
    const SymbolRef buffer = symbolOf(element);
    const Exprs indices = indicesOf(element);
    Expr offset = integer(0);
    for (size_t dim = 0; dim < indices.size(); ++dim) offset = offset + indices[dim] * buffer->steps[dim];
    offset = simplify(offset);
    const std::string& base = scope_.names.at(buffer);
    const Expr step = laneStep(offset, scope_.lanes);
    if (!step) return {base, "", name(value(offset))};
    const std::string first = fmt::format("{} + {}", base, index(offset, true));
    return {first, index(step), ""};
  }

  std::string load(const Expr& node, const std::string& type) {
    const ValueNumber guard = node->operands[0] ? value(node->operands[0]) : -1;
    const auto [pointer, step, offsets] = address(node);
    if (!varies(node)) {
      const std::string element = fmt::format("load<{}>({})", type, pointer);
      return guard < 0 ? element : fmt::format("{} ? {} : {}{{}}", name(guard), element, type);
    }
    const std::string mask = maskWith(guard);
    if (step == "1")
      return mask.empty() ? fmt::format("load<{}>({})", type, pointer)
                          : fmt::format("loadMasked<{}>({}, {})", type, pointer, mask);
    if (step.empty())
      return fmt::format("gather<{}>({}, {}, {})", type, pointer, offsets, mask.empty() ? "~vbool{}" : mask);
    return mask.empty() ? fmt::format("loadStrided<{}>({}, {}, W)", type, pointer, step)
                        : fmt::format("loadStridedWhere<{}>({}, {}, {})", type, pointer, step, mask);
  }

  std::string assignment(const Statement& store) {
    const std::string stored = name(value(store.value), scope_.lanes != nullptr);
    const auto [pointer, step, offsets] = address(store.target);
    scope_.isWide = scope_.isWide || elementSize(store.target.dtype()) == 8;
    if (!scope_.lanes || (step == "1" && mask_.empty()))
      return lines_ + fmt::format("store({}, {});\n", pointer, stored);
    return lines_ + fmt::format("{}({}, {}, {}, {});\n", step.empty() ? "scatter" : "storeWhere", pointer,
                                step + offsets, stored, mask_.empty() ? "~vbool{}" : mask_);
  }

  std::string checked(const Expr& node, const std::string& type) {
    const ValueNumber result = value(node->operands[0]);
    const ValueNumber ok = value(node->operands[1]);
    const std::string failed = fmt::format("bitNot({})", name(ok));
    lines_ += fmt::format(
        "if ({}) report(failure, {});\n",
        vectors_[ok] ? fmt::format("any({}{}{})", failed, mask_.empty() ? "" : " & ", mask_) : failed,
        scope_.failure(node->message));
    return fmt::format("select({}, {}, {}{{}})", name(ok), name(result, varies(node)), type);
  }

  /// A test of indices, such as a mask or padding, needs no vectors of Int64, which would halve the lanes.
  std::string indexTest(const Expr& node) {
    const auto& [a, b, unused] = node->operands;
    if ((node->op != Op::Lt && node->op != Op::Le) || a.dtype() != DType::Int64 || !varies(node) ||
        !bufferLoadsIn(node).empty()) {
      return "";
    }
    const Expr room = simplify(b - a + (node->op == Op::Le ? 1 : 0));
    const Expr step = laneStep(room, scope_.lanes);
    if (!step || std::abs(knownInteger(step).value_or(kMaxLaneStep)) >= kMaxLaneStep) return "";
    return fmt::format("lanesBelow<vbool>({}, {})", -step->value.integer(), index(room));
  }

  /// What computes a node that the shared printer does not handle. Otherwise nothing.
  std::string special(const Expr& node) {
    const std::string type = valueType(node.dtype(), varies(node));
    if (node->op == Op::Check) return checked(node, type);
    if (node->op != Op::Load) return indexTest(node);
    const SymbolRef symbol = symbolOf(node);
    if (symbol->role == Symbol::Role::Buffer) return load(node, type);
    if (symbol->role == Symbol::Role::Scalar) return scope_.parameter(node);
    return varies(node) ? fmt::format("ramp<vi64>({}, 1)", scope_.names.at(symbol)) : scope_.names.at(symbol);
  }

  ValueNumber value(const Expr& node) {
    if (const auto known = numbers_.find(node.node()); known != numbers_.end()) return known->second;
    Instruction instruction{.op = node->op == Op::Parameter ? Op::Constant : node->op,
                            .dtype = node.dtype(),
                            .literal = node->value};
    std::string expression = special(node);
    for (size_t k = 0; expression.empty() && k < 3 && node->operands[k]; ++k)
      instruction.operands[k] = value(node->operands[k]);
    const auto number = static_cast<ValueNumber>(code_.size());
    code_.push_back(instruction);
    scope_.source.instructions.push_back(instruction);
    vectors_.push_back(varies(node));
    scope_.isWide = scope_.isWide || (vectors_.back() && elementSize(node.dtype()) == 8);
    if (instruction.op != Op::Constant) {
      if (expression.empty()) expression = printer().expression(number, Printer::kNoCopy);
      lines_ += printer().define(number, Printer::kNoCopy, expression);
    }
    return numbers_[node.node()] = number;
  }

  Scope& scope_;
  std::string mask_;
  Kernel code_;
  std::vector<bool> vectors_;
  std::vector<Origin> origins_;
  std::map<std::shared_ptr<const Node>, ValueNumber> numbers_;
  std::string lines_;
};

}  // namespace

std::string Scope::parameter(const Expr& invariant) {
  if (const auto known = knownInteger(invariant)) return std::to_string(*known);
  Exprs& parameters = source.parameters;
  auto found = std::ranges::find_if(parameters, [&](const Expr& other) { return same(other, invariant); });
  if (found == parameters.end()) found = parameters.insert(found, invariant);
  return fmt::format("n{}", found - parameters.begin());
}

size_t Scope::failure(const char* message) {
  auto found = std::ranges::find(source.failures, std::string_view(message));
  if (found == source.failures.end()) found = source.failures.insert(found, message);
  return found - source.failures.begin() + 1;
}

std::string printStore(const Statement& store, Scope& scope) { return StorePrinter(scope).print(store); }

}  // namespace frit::loopnest
