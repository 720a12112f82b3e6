// Fourier-Motzkin elimination, with each row tightened to the integers. Dropping a row only admits more
// solutions, so that is the answer to overflow and to too many rows.
#include "loopnest/constraints.h"

#include <algorithm>
#include <numeric>

namespace frit::loopnest {
namespace {

using Row = Constraints::Row;

constexpr size_t kMaxRows = 512;

/// a * x + b * y. Empty if it overflows, or if `a` or `b` is.
Row mixRows(const Row& a, int64_t x, const Row& b, int64_t y) {
  if (a.empty() || b.empty()) return {};
  Row sum(std::max(a.size(), b.size()));
  for (size_t k = 0; k < sum.size(); ++k) {
    const __int128_t value =
        __int128_t{k < a.size() ? a[k] : 0} * x + __int128_t{k < b.size() ? b[k] : 0} * y;
    if (value > INT64_MAX || value < -INT64_MAX) return {};
    sum[k] = static_cast<int64_t>(value);
  }
  return sum;
}

/// Returns false if the row cannot hold. Of rows with equal coefficients, it keeps the strongest.
bool insertRow(std::vector<Row>& rows, Row row) {
  if (row.empty()) return true;
  int64_t divisor = 0;
  for (size_t k = 1; k < row.size(); ++k) divisor = row[k] == 0 ? divisor : std::gcd(divisor, row[k]);
  if (divisor == 0) return row[0] >= 0;
  for (size_t k = 0; divisor > 1 && k < row.size(); ++k) row[k] = floorDivide(row[k], divisor);
  for (Row& other : rows) {
    if (!std::equal(row.begin() + 1, row.end(), other.begin() + 1)) continue;
    other[0] = std::min(other[0], row[0]);
    return true;
  }
  if (rows.size() < kMaxRows) rows.push_back(std::move(row));
  return true;
}

/// Unknowns with small coefficients go first: eliminating one whose coefficients are 1 loses nothing.
size_t nextUnknown(const std::vector<Row>& rows) {
  size_t best = 0;
  std::pair<int64_t, int64_t> leastCost;
  for (size_t k = 1; k < rows[0].size(); ++k) {
    int64_t largest = 0;
    std::array<int64_t, 2> bounds{};
    for (const Row& row : rows) {
      if (row[k] == 0) continue;
      largest = std::max(largest, std::abs(row[k]));
      ++bounds[row[k] > 0 ? 1 : 0];
    }
    const std::pair cost(largest, bounds[0] * bounds[1]);
    if (largest == 0 || (best != 0 && cost >= leastCost)) continue;
    best = k;
    leastCost = cost;
  }
  return best;
}

bool isSolvable(const std::vector<Row>& given, size_t unknowns) {
  std::vector<Row> rows;
  for (Row row : given) {
    if (!row.empty()) row.resize(unknowns + 1);
    if (!insertRow(rows, std::move(row))) return false;
  }
  while (!rows.empty()) {
    const size_t k = nextUnknown(rows);
    std::vector<Row> next;
    std::vector<Row> lower;
    std::vector<Row> upper;
    for (Row& row : rows) (row[k] == 0 ? next : row[k] > 0 ? lower : upper).push_back(std::move(row));
    for (const Row& low : lower) {
      for (const Row& high : upper) {
        if (!insertRow(next, mixRows(low, -high[k], high, low[k]))) return false;
      }
    }
    rows = std::move(next);
  }
  return true;
}

/// A user's divisor that might be 0 is a Check, and so does not pass. Others are extents of running loops.
bool isPlainDivision(const Expr& atom) {
  const auto& [dividend, divisor, unused] = atom->operands;
  return (atom->op == Op::Div || atom->op == Op::Rem) && isNonNegative(dividend) && isNonNegative(divisor) &&
         isInvariant(divisor) && knownInteger(divisor) != 0;
}

}  // namespace

Row Constraints::row(const Expr& value, int side) {
  const Linear sum(value);
  Row result{sum.constant};
  for (const auto& [atom, coefficient] : sum.terms)
    result = mixRows(result, 1, unknown(atom, isInvariant(atom) ? 0 : side), coefficient);
  return result;
}

Row Constraints::unknown(const Expr& atom, int side) {
  for (size_t k = 0; k < unknowns_.size(); ++k) {
    if (unknowns_[k].second != side || !same(unknowns_[k].first, atom)) continue;
    Row unit(k + 2);
    unit.back() = 1;
    return unit;
  }
  if (!isPlainDivision(atom)) return newUnknown(atom, side);
  addDivision(atom->operands[0], atom->operands[1], side);
  return unknown(atom, side);
}

Row Constraints::newUnknown(const Expr& atom, int side) {
  unknowns_.emplace_back(atom, side);
  Row unit(unknowns_.size() + 1);
  unit.back() = 1;
  if (isNonNegative(atom)) rows_.push_back(unit);
  return unit;
}

void Constraints::addDivision(const Expr& dividend, const Expr& divisor, int side) {
  const Division division{divisor, row(dividend, side), newUnknown(dividend / divisor, side),
                          newUnknown(apply(Op::Rem, dividend, divisor), side)};
  order(division.remainder, row(divisor, side), 1);
  if (const auto known = knownInteger(divisor)) {
    equate(division.dividend, mixRows(division.quotient, *known, division.remainder, 1));
  } else {
    divisions_.push_back(division);
  }
}

void Constraints::order(const Row& a, const Row& b, int64_t gap) {
  rows_.push_back(mixRows(mixRows(b, 1, a, -1), 1, {gap}, -1));
}

void Constraints::equate(const Row& a, const Row& b) {
  order(a, b);
  order(b, a);
}

void Constraints::enter(const Axis& axis, int side) { assume(read(axis.variable) < axis.extent, side); }

void Constraints::assume(const Expr& condition, int side) {
  if (const auto known = knownInteger(condition)) return rows_.push_back({*known - 1});
  const Row left = row(condition->operands[0], side);
  order(left, row(condition->operands[1], side), condition->op == Op::Lt ? 1 : 0);
}

bool Constraints::forcesEqual(const Row& a, const Row& b) const {
  const auto mayBeLess = [&](const Row& low, const Row& high) {
    Constraints less = *this;
    less.order(low, high, 1);
    return isSolvable(less.rows_, unknowns_.size());
  };
  return !mayBeLess(a, b) && !mayBeLess(b, a);
}

bool Constraints::mayHold() const {
  // Equal quotients and remainders come from equal dividends. This sees through flattened loops.
  Constraints all = *this;
  for (size_t later = divisions_.size(); later-- > 0;) {
    for (size_t earlier = 0; earlier < later; ++earlier) {
      const Division& a = divisions_[earlier];
      const Division& b = divisions_[later];
      if (same(a.divisor, b.divisor) && all.forcesEqual(a.quotient, b.quotient) &&
          all.forcesEqual(a.remainder, b.remainder)) {
        all.equate(a.dividend, b.dividend);
      }
    }
  }
  return isSolvable(all.rows_, unknowns_.size());
}

bool Constraints::implies(const Expr& condition) const {
  Constraints contrary = *this;
  const auto& [a, b, unused] = condition->operands;
  contrary.assume(
      knownInteger(condition) ? ~condition : apply(condition->op == Op::Lt ? Op::Le : Op::Lt, b, a), 0);
  return !contrary.mayHold();
}

Exprs unprovedBounds(const Constraints& known, const Symbol& buffer, const Exprs& indices) {
  Exprs conditions;
  for (size_t dim = 0; dim < indices.size(); ++dim) {
    for (const Expr& condition : {0 <= indices[dim], indices[dim] < buffer.dims[dim]}) {
      if (!known.implies(condition)) conditions.push_back(condition);
    }
  }
  return conditions;
}

}  // namespace frit::loopnest
