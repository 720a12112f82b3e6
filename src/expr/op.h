// The scalar operations that expressions and kernels are made of.
#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace frit {

// clang-format off
enum class Op : uint8_t {
  // Sources of values. Store and Reduce occur only in kernels.
  Constant, Parameter, Index, Load, Carry, Store, Reduce,
  Cast, Check, Select, Fma,
  // Not, And, Or and Xor are logical on Bool and bitwise on integers. Round takes ties to even.
  Neg, Abs, Not, Sqrt, Floor, Ceil, Round, Trunc,
  Exp, Exp2, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh,
  Atanh, Erf, Erfc, Lgamma, Sigmoid, Gelu,
  // Integers wrap. Integer Div and Rem truncate, and give 0 for a divisor of 0. Float Rem is fmod.
  // Min and Max give NaN if either side is. Integer Pow is exact, with 1 / x^n truncated for n < 0.
  // A shift by a negative count, or by the width or more, shifts everything out.
  Add, Sub, Mul, Div, Rem, Min, Max, Pow, Atan2, Hypot, CopySign, And, Or, Xor, ShiftLeft, ShiftRight,
  Eq, Ne, Lt, Le,
};
// clang-format on

struct OpFacts {
  const char* name;   ///< The function that computes it in a kernel's prelude.
  const char* infix;  ///< Its C++ operator, or null.
  int cost;           ///< Roughly, in vector instructions.
};

const OpFacts& facts(Op op);

constexpr bool isComparison(Op op) { return op >= Op::Eq; }

/// The reference for Select and every later op. `dtype` is that of `a`, a compute type.
Scalar evaluate(Op op, DType dtype, Scalar a, Scalar b = {}, Scalar c = {});

/// The value that a reduction with Add, Mul, Min, Max, And or Or starts from.
Scalar identity(Op combine, DType dtype);

}  // namespace frit
