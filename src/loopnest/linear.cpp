#include "loopnest/linear.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/error.h"

namespace frit::loopnest {
namespace {

int64_t checkedMultiplyAdd(int64_t a, int64_t b, int64_t c) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result) ||
      result == INT64_MIN) {
    fail("the arithmetic of an index overflows");
  }
  return result;
}

}  // namespace

void Linear::add(const Expr& value, int64_t scale) {
  const Expr& a = value->operands[0];
  const Expr& b = value->operands[1];
  if (const auto known = knownInteger(value)) {
    constant = checkedMultiplyAdd(*known, scale, constant);
  } else if (value->op == Op::Add || value->op == Op::Sub) {
    add(a, scale);
    add(b, value->op == Op::Add ? scale : -scale);
  } else if (value->op == Op::Neg) {
    add(a, -scale);
  } else if (value->op == Op::Mul && (knownInteger(a) || knownInteger(b))) {
    const bool leads = knownInteger(a).has_value();
    add(leads ? b : a, checkedMultiplyAdd((leads ? a : b)->value.integer(), scale, 0));
  } else {
    auto term = std::ranges::find_if(terms, [&](const auto& own) { return same(own.first, value); });
    if (term == terms.end()) term = terms.emplace(term, value, 0);
    term->second = checkedMultiplyAdd(1, scale, term->second);
    if (term->second == 0) terms.erase(term);
  }
}

Expr Linear::expr() const {
  Expr sum;
  for (const auto& [atom, coefficient] : terms) {
    const int64_t factor = sum ? std::abs(coefficient) : coefficient;
    const Expr term = factor == 1 ? atom : atom * factor;
    sum = sum ? apply(coefficient < 0 ? Op::Sub : Op::Add, sum, term) : term;
  }
  if (!sum) return integer(constant);
  return constant == 0 ? sum : apply(constant < 0 ? Op::Sub : Op::Add, sum, std::abs(constant));
}

std::optional<int64_t> difference(const Expr& a, const Expr& b) { return knownInteger(simplify(a - b)); }

bool isNonNegative(const Expr& value) {
  if (const auto known = knownInteger(value)) return *known >= 0;
  const auto& [a, b, unused] = value->operands;
  switch (value->op) {
    case Op::Load: return symbolOf(value)->role != Symbol::Role::Buffer;
    case Op::Max: return isNonNegative(a) || isNonNegative(b);
    case Op::Add:
    case Op::Mul:
    case Op::Div:
    case Op::Rem: return isNonNegative(a) && isNonNegative(b);
    default: return false;
  }
}

bool mayWrap(const Expr& value) {
  constexpr double kLimit = 0x1p62;
  std::unordered_map<const Node*, double> magnitudes;
  for (const Expr& node : nodesIn({value})) {
    const double a = magnitudes[node->operands[0].node().get()];
    const double b = magnitudes[node->operands[1].node().get()];
    double most = node.dtype() == DType::Int64 || isFloating(node.dtype()) ? 2 * kLimit : 0x1p31;
    if (const auto known = knownInteger(node)) {
      most = std::abs(static_cast<double>(*known));
    } else if (node.dtype() == DType::Int64) {
      if (node->stage && isNonNegative(node)) most = static_cast<double>(symbolOf(node)->largest);
      if (node->op == Op::Cast || node->op == Op::Check || node->op == Op::Neg || node->op == Op::Div)
        most = a;
      if (node->op == Op::Rem) most = std::min(a, b);
      if (node->op == Op::Min || node->op == Op::Max) most = std::max(a, b);
      if (node->op == Op::Add || node->op == Op::Sub || node->op == Op::Mul) {
        most = node->op == Op::Mul ? a * b : a + b;
        if (most > kLimit) return true;
      }
    }
    magnitudes[node.node().get()] = most;
  }
  return false;
}

std::optional<Span> spanOver(const Expr& index, const std::vector<Axis>& axes) {
  if (!bufferLoadsIn(index).empty()) return std::nullopt;
  const Linear sum(index);
  Span span{integer(sum.constant), integer(sum.constant)};
  for (const auto& term : sum.terms) {
    const Expr& atom = term.first;
    const auto axis = std::ranges::find_if(axes, [&](const Axis& own) { return uses(atom, own.variable); });
    if (axis == axes.end()) {
      span = {span.low + atom * term.second, span.high + atom * term.second};
    } else if (atom->op == Op::Load) {
      Expr& end = term.second > 0 ? span.high : span.low;
      end = end + (axis->extent - 1) * term.second;
    } else {
      return std::nullopt;
    }
  }
  return Span{simplify(span.low), simplify(span.high)};
}

}  // namespace frit::loopnest
