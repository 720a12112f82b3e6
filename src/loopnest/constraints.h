// Decides whether linear conditions on indices can hold together.
#pragma once

#include "loopnest/linear.h"

namespace frit::loopnest {

/// A dependence involves two points of a loop nest, so each axis has an unknown for side 0 and one for
/// side 1.
class Constraints {
 public:
  /// A constant, and then a coefficient for each unknown.
  using Row = std::vector<int64_t>;

  Row row(const Expr& value, int side);
  /// a + gap <= b.
  void order(const Row& a, const Row& b, int64_t gap = 0);
  void equate(const Row& a, const Row& b);
  void enter(const Axis& axis, int side);
  /// `condition` is a < or a <= of Int64 values.
  void assume(const Expr& condition, int side);

  /// False only if there is no solution in integers.
  bool mayHold() const;
  /// For a `condition` as above, on side 0.
  bool implies(const Expr& condition) const;

 private:
  struct Division {
    Expr divisor;
    Row dividend, quotient, remainder;
  };

  Row unknown(const Expr& atom, int side);
  Row newUnknown(const Expr& atom, int side);
  void addDivision(const Expr& dividend, const Expr& divisor, int side);
  bool forcesEqual(const Row& a, const Row& b) const;

  std::vector<std::pair<Expr, int>> unknowns_;
  std::vector<Row> rows_;            ///< Each is at least 0.
  std::vector<Division> divisions_;  ///< By sizes that are known only at run time, and so not linear.
};

/// The conditions for `indices` to lie inside `buffer` that `known` does not imply.
Exprs unprovedBounds(const Constraints& known, const Symbol& buffer, const Exprs& indices);

}  // namespace frit::loopnest
