// Int64 expressions as sums. Unlike Index, these need no sizes, which a loop nest may learn only at run time.
#pragma once

#include "loopnest/symbol.h"

namespace frit::loopnest {

/// A constant plus coefficients times atoms. An atom is any expression that is not itself such a sum.
struct Linear {
  explicit Linear(const Expr& value) { add(value, 1); }
  Expr expr() const;

  int64_t constant = 0;
  std::vector<std::pair<Expr, int64_t>> terms;

 private:
  void add(const Expr& value, int64_t scale);
};

inline Expr simplify(const Expr& value) { return Linear(value).expr(); }
/// a - b, if that is a constant.
std::optional<int64_t> difference(const Expr& a, const Expr& b);
/// Judges by its form alone.
bool isNonNegative(const Expr& value);

/// Whether some Int64 sum or product in it might wrap. The other functions here assume that none does.
bool mayWrap(const Expr& value);

/// Both ends are included.
struct Span {
  Expr low;
  Expr high;
};

/// The least and the greatest value of `index` as the axes vary, if it is linear in them and reads no buffer.
std::optional<Span> spanOver(const Expr& index, const std::vector<Axis>& axes);

}  // namespace frit::loopnest
