// What elementwise ops share: broadcast, promote, compute in a wide enough type, and round once.
#pragma once

#include "lower/registry.h"

namespace frit {

/// The promoted dtypes that an op takes.
enum class Takes {
  All,
  Numbers,   ///< All but Bool.
  Floats,    ///< The floating dtypes.
  AsFloats,  ///< All, but Bool and the integers become Float32.
  Bits,      ///< Bool and the integers.
  Integers,
};

/// The operands of an elementwise op at one position of its result. Eager PyTorch converts operands in
/// three ways, which differ in the half types and in overflow. Each gives a value of the compute type.
class Elements {
 public:
  Elements(const Operand::List& operands, DType dtype, const Indices& position)
      : operands_(operands), dtype_(dtype), position_(position) {}

  /// Rounded or wrapped to the promoted dtype.
  Expr operator[](size_t k) const;
  /// The same, but a number that does not fit is an error.
  Expr checked(size_t k) const;
  /// Like `checked`, but a number is not rounded to a half type first.
  Expr precise(size_t k) const;

  Expr as(size_t k, DType dtype) const;
  /// `value` as it would be after a store to the promoted dtype.
  Expr rounded(const Expr& value) const { return widen(cast(value, dtype_)); }
  /// A literal of the compute type.
  Expr literal(double value) const;

  const Operand& operand(size_t k) const { return operands_.at(k); }
  /// The value of a number that the graph itself gives. Only this may choose between formulas, since a
  /// choice made by an argument or a size would need another kernel when it changes.
  std::optional<double> known(size_t k) const;
  DType dtype() const { return dtype_; }

 private:
  Expr widen(const Expr& value) const { return cast(value, computeType(dtype_)); }

  const Operand::List& operands_;
  DType dtype_;
  const Indices& position_;
  mutable std::array<Expr, 4> promoted_;  ///< So that a formula may name an operand often, and load it once.
};

/// Gives one element, which is then rounded to the promoted dtype unless it is Bool.
using Formula = std::function<Expr(const Elements&)>;

/// The dtype that an op computes in, given the promoted one. Fails if the op does not take it.
DType admit(Takes takes, DType dtype);
/// Applies `formula` in `dtype` over the broadcast shape of the tensors among `operands`.
StageRef elementwise(const Operand::List& operands, DType dtype, const Formula& formula);

/// Registers an op whose leading Tensor parameters, and no others, decide its dtype.
void addElementwise(Registrar& registrar, std::string_view schema, Takes takes, Formula formula);
/// The same, for an op that is one scalar op on its one or two operands.
void addElementwise(Registrar& registrar, std::string_view schema, Takes takes, Op op);

inline Expr abs(const Expr& x) { return apply(Op::Abs, x); }
inline Expr isNan(const Expr& x) { return notEqual(x, x); }
/// Cheaper than `maximum` and `minimum`, for a bound that is not NaN. A NaN `x` stays NaN.
inline Expr atLeast(const Expr& x, const Expr& low) { return select(x < low, low, x); }
inline Expr atMost(const Expr& x, const Expr& high) { return select(x > high, high, x); }
/// log(1 + exp(-|x|)), from inline functions only.
Expr softplusTail(const Expr& x);
/// log(exp(a) + exp(b)).
Expr logAddExp(const Expr& a, const Expr& b);

}  // namespace frit
