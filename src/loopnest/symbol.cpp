#include "loopnest/symbol.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace frit::loopnest {
namespace {

Indices asIndices(const Exprs& values) {
  Indices indices;
  for (const Expr& value : values) indices.push_back(dataIndex(value, 1));
  return indices;
}

/// Unlike `apply`, it takes a node of any kind.
Expr withOperands(const Expr& node, const std::array<Expr, 3>& operands, const Exprs& indices) {
  if (node->op > Op::Select) return apply(node->op, operands[0], operands[1], operands[2]);
  if (node->op == Op::Cast) return cast(operands[0], node.dtype());
  Node copy = *node.node();
  copy.operands = operands;
  copy.indices = asIndices(indices);
  return makeExpr(std::move(copy));
}

using Compared = std::set<std::pair<const Node*, const Node*>>;

/// A pair that comes up again was equal, or the search would have ended there.
bool sameNodes(const Expr& a, const Expr& b, Compared& compared) {
  if (a.node() == b.node()) return true;
  if (!a || !b || a->op != b->op || a.dtype() != b.dtype() || a->value != b->value || a->stage != b->stage)
    return false;
  if (a->operands[1] && !compared.emplace(a.node().get(), b.node().get()).second) return true;
  const auto sameParts = [&](const Expr& x, const Expr& y) { return sameNodes(x, y, compared); };
  return std::ranges::equal(a->operands, b->operands, sameParts) &&
         std::ranges::equal(indicesOf(a), indicesOf(b), sameParts);
}

int precedence(Op op) {
  if (op == Op::Mul || op == Op::Div || op == Op::Rem) return 3;
  if (op == Op::Add || op == Op::Sub) return 2;
  return isComparison(op) ? 1 : 0;
}

/// A formula that shares its parts can be exponentially longer as text, so the rest of a long one is "...".
class TextWriter {
 public:
  /// In parentheses if its operator binds less tightly than `context`.
  std::string within(const Expr& root, int context = 0) {
    if (--nodesLeft_ < 0) return "...";
    const auto& [a, b, c] = root->operands;
    if (root->op <= Op::Parameter) {
      if (root.dtype() == DType::Float64) return fmt::format("{}", root->value.real());
      if (isFloating(root.dtype())) return fmt::format("{}", static_cast<float>(root->value.real()));
      return std::to_string(root->value.integer());
    }
    if (root->op == Op::Load) {
      const SymbolRef symbol = symbolOf(root);
      if (symbol->role != Symbol::Role::Buffer) return symbol->name;
      const std::string element = fmt::format("{}[{}]", symbol->name, list(indicesOf(root)));
      return a ? fmt::format("({} ? {} : 0)", within(a), element) : element;
    }
    if (root->op == Op::Cast) return fmt::format("{}({})", name(root.dtype()), within(a));
    const char* infix = root->op == Op::Rem ? "%" : facts(root->op).infix;
    if (infix == nullptr || !b) return fmt::format("{}({})", facts(root->op).name, list({a, b, c}));
    const int own = precedence(root->op);
    const std::string left = within(a, std::max(own, 1));
    const std::string joined = fmt::format("{} {} {}", left, infix, within(b, own + 1));
    return own < context ? "(" + joined + ")" : joined;
  }

 private:
  std::string list(const Exprs& values) {
    std::vector<std::string> parts;
    for (const Expr& value : values) {
      if (value) parts.push_back(within(value));
    }
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  int nodesLeft_ = 1000;
};

}  // namespace

std::shared_ptr<Symbol> makeSymbol(Symbol::Role role, std::string name, DType dtype, Exprs dims) {
  auto symbol = std::make_shared<Symbol>();
  symbol->role = role;
  symbol->name = std::move(name);
  symbol->dtype = dtype;
  symbol->steps.assign(dims.size(), integer(1));
  for (size_t dim = dims.size(); dim-- > 1;)
    symbol->steps[dim - 1] = dim + 1 == dims.size() ? dims[dim] : symbol->steps[dim] * dims[dim];
  symbol->dims = std::move(dims);
  return symbol;
}

Expr integer(int64_t value) { return constant(DType::Int64, Scalar::ofInteger(value)); }

std::optional<int64_t> knownInteger(const Expr& value) {
  if (value->op > Op::Parameter || isFloating(value.dtype())) return std::nullopt;
  return value->value.integer();
}

Expr read(const SymbolRef& symbol, const Exprs& indices, const Expr& guard) {
  int depth = 0;  // a load owns its tensor's formula, so walks go on through that
  if (const auto& definition = symbol->definition) {
    for (const Expr& part : {definition->term, definition->initial, definition->step})
      depth = std::max(depth, part ? part->depth + 1 : 0);
  }
  return makeExpr({.op = Op::Load,
                   .dtype = storageType(symbol->dtype),
                   .depth = depth,
                   .operands = {guard},
                   .indices = asIndices(indices),
                   .stage = symbol});
}

SymbolRef symbolOf(const Expr& load) { return std::static_pointer_cast<const Symbol>(load->stage); }

Exprs indicesOf(const Expr& load) {
  Exprs indices;
  for (const Index& index : load->indices) indices.emplace_back(index.terms()[0].data);
  return indices;
}

Expr both(const Expr& a, const Expr& b) {
  if (a && b) return a & b;
  return a ? a : b;
}

Exprs nodesIn(const Exprs& roots) {
  Exprs order;
  std::unordered_set<const Node*> seen;
  const std::function<void(const Expr&)> visit = [&](const Expr& node) {
    if (!node || !seen.insert(node.node().get()).second) return;
    for (const Expr& index : indicesOf(node)) visit(index);
    for (const Expr& operand : node->operands) visit(operand);
    order.push_back(node);
  };
  for (const Expr& root : roots) visit(root);
  return order;
}

Exprs bufferLoadsIn(const Expr& root) {
  Exprs loads = nodesIn({root});
  std::erase_if(
      loads, [](const Expr& node) { return !node->stage || symbolOf(node)->role != Symbol::Role::Buffer; });
  return loads;
}

bool uses(const Expr& root, const SymbolRef& symbol) {
  return std::ranges::any_of(nodesIn({root}), [&](const Expr& node) { return node->stage == symbol; });
}

bool isInvariant(const Expr& root) {
  return std::ranges::none_of(nodesIn({root}), [](const Expr& node) {
    return node->stage && symbolOf(node)->role != Symbol::Role::Scalar;
  });
}

bool same(const Expr& a, const Expr& b) {
  Compared compared;
  return sameNodes(a, b, compared);
}

Expr rewrite(const Expr& root, const std::function<Expr(const Expr&)>& change) {
  std::unordered_map<const Node*, Expr> rebuilt;
  for (const Expr& node : nodesIn({root})) {
    bool changed = false;
    const auto update = [&](Expr& part) {
      const Expr& next = rebuilt[part.node().get()];
      changed = changed || next.node() != part.node();
      part = next;
    };
    std::array<Expr, 3> operands = node->operands;
    Exprs indices = indicesOf(node);
    std::ranges::for_each(operands, update);
    std::ranges::for_each(indices, update);
    rebuilt[node.node().get()] = change(changed ? withOperands(node, operands, indices) : node);
  }
  return rebuilt[root.node().get()];
}

Expr substitute(const Expr& root, const Bindings& bindings) {
  return rewrite(root, [&](const Expr& node) {
    const auto binding = std::ranges::find(bindings, symbolOf(node), &Bindings::value_type::first);
    return binding == bindings.end() ? node : binding->second;
  });
}

std::string text(const Expr& root) { return TextWriter().within(root); }

}  // namespace frit::loopnest
