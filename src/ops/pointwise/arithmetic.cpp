// Sums, products, quotients, powers and bounds.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "lower/values/promotion.h"
#include "ops/common/elementwise.h"
#include "ops/families.h"

namespace frit {
namespace {

/// The third operand of add, sub and rsub.
Expr alphaOf(const Elements& x) {
  const DType dtype = x.operand(2).number().dtype;
  if (isFloating(dtype) ? !isFloating(x.dtype()) : dtype == DType::Bool && x.dtype() != DType::Bool) {
    fail("a {} alpha does not suit {} operands", isFloating(dtype) ? "float" : "bool", name(x.dtype()));
  }
  return x.checked(2);
}

Expr addScaled(const Elements& x) {
  const Expr alpha = alphaOf(x);
  return x.known(2) == 1 ? x[0] + x[1] : apply(Op::Fma, x[1], alpha, x[0]);
}

Expr subtractScaled(const Elements& x, size_t from, size_t what) {
  if (resultType({x.operand(0)}) == DType::Bool || resultType({x.operand(1)}) == DType::Bool) {
    fail("cannot subtract with a bool operand: use logical_xor or logical_not");
  }
  const Expr alpha = alphaOf(x);
  return x.known(2) == 1 ? x[from] - x[what] : apply(Op::Fma, x[what], -alpha, x[from]);
}

/// Beside half tensors, the second operand of mul and div stays float32 if it is a single value, so that a
/// loss scale of 2^17, say, does not become infinite.
bool hasWideFactor(const Elements& x) {
  return isHalf(x.dtype()) && (x.operand(1).isNumber() || x.operand(1).tensor().numel() == 1);
}

Expr factorOf(const Elements& x) { return hasWideFactor(x) ? x.as(1, DType::Float32) : x[1]; }

/// Without a wide factor, eager rounds each step of a division to the half type.
Expr divisionStep(const Elements& x, const Expr& value) {
  return hasWideFactor(x) ? value : x.rounded(value);
}

/// Fails the call where an integer divisor is 0.
Expr guardDivisor(const Expr& divisor) {
  return isFloating(divisor.dtype()) ? divisor : check(divisor, notEqual(divisor, 0), "division by zero");
}

/// Whether a truncating division that left `rest` rounded up.
Expr roundedUp(const Expr& rest, const Expr& divisor) {
  return notEqual(rest, 0) & ((rest < 0) ^ (divisor < 0));
}

Expr flooredRemainder(const Elements& x) {
  const Expr divisor = guardDivisor(x[1]);
  const Expr rest = apply(Op::Rem, x[0], divisor);
  return select(roundedUp(rest, divisor), rest + divisor, rest);
}

Expr flooredQuotient(const Elements& x) {
  const Expr a = x[0];
  const Expr b = guardDivisor(factorOf(x));
  if (!isFloating(x.dtype())) {
    const Expr quotient = a / b;
    return select(roundedUp(a - quotient * b, b), quotient - 1, quotient);
  }
  // floor(a / b) is one too many where the division rounds up to a whole number. The remainder is exact.
  const Expr rest = apply(Op::Rem, a, b);
  const Expr truncated = divisionStep(x, divisionStep(x, a - rest) / b);
  const Expr nearWhole = select(roundedUp(rest, b), divisionStep(x, truncated - 1), truncated);
  const Expr below = apply(Op::Floor, nearWhole);
  const Expr whole = select(nearWhole - below > 0.5, below + 1, below);
  const Expr plain = a / b;
  return select(equal(b, 0), plain,
                select(equal(nearWhole, 0), apply(Op::CopySign, x.literal(0), plain), whole));
}

Expr truncatedQuotient(const Elements& x) {
  const Expr quotient = x[0] / guardDivisor(factorOf(x));
  return isFloating(x.dtype()) ? apply(Op::Trunc, divisionStep(x, quotient)) : quotient;
}

Operand lowerDivision(const Call& call) {
  const DType dtype = resultType({call[0], call[1]});
  if (call[2].isNone()) {
    return elementwise(call.operands(), floatingType(dtype),
                       [](const Elements& x) { return x[0] / factorOf(x); });
  }
  const std::string& mode = call[2].string();
  if (mode != "trunc" && mode != "floor")
    fail("rounding_mode must be None, 'trunc' or 'floor', not '{}'", mode);
  return elementwise(call.operands(), admit(Takes::Numbers, dtype),
                     mode == "floor" ? flooredQuotient : truncatedQuotient);
}

/// A power whose exponent is a number. Eager takes square roots for exponents of 0.5 and -0.5, except in
/// Float16. They differ from pow at -0 and at minus infinity.
Expr powerOfNumber(const Elements& x) {
  const Expr base = x[0];
  const std::optional<double> known = x.known(1);
  if (known == 0) return x.literal(1);
  if (known == 1) return base;
  if (known == 2) return base * base;
  if (known == 3) return base * base * base;
  if (x.dtype() == DType::Bool) return base | ~x[1];
  if (!isFloating(x.dtype())) {
    if (x.operand(1).integer() < 0) fail("integers cannot be raised to a negative integer power");
    return apply(Op::Pow, base, x.checked(1));
  }
  if (known == -1) return 1 / base;
  if (known == -2) return 1 / (base * base);
  const Expr exponent = isHalf(x.dtype()) ? x.checked(1) : x[1];
  const Expr power = apply(Op::Pow, base, exponent);
  if (x.dtype() == DType::Float16) return power;
  const Expr root = apply(Op::Sqrt, base);
  if (known) return std::abs(*known) != 0.5 ? power : *known > 0 ? root : 1 / root;
  return select(equal(exponent, 0.5), root, select(equal(exponent, -0.5), 1 / root, power));
}

Expr anyPower(const Elements& x) {
  if (x.operand(1).isNumber()) return powerOfNumber(x);
  admit(Takes::Numbers, x.dtype());
  return apply(Op::Pow, x[0], x[1]);
}

Expr signOf(const Elements& x) {
  const Expr value = x[0];
  if (x.dtype() == DType::Bool) return value;
  return select(value > 0, x.literal(1), select(value < 0, x.literal(-1), x.literal(0)));
}

Expr addQuotient(const Elements& x) {
  if (!isFloating(resultType({x.operand(1), x.operand(2)}))) fail("cannot divide two integer tensors");
  return x[0] + x.precise(3) * x[1] / x[2];
}

Expr interpolate(const Elements& x) {
  const DType dtype = admit(Takes::Floats, resultType({x.operand(0)}));
  for (const size_t k : {1, 2}) {
    const DType other = resultType({x.operand(k)});
    if (other != dtype && (k == 1 || x.operand(k).tensor().rank() > 0)) {
      fail("expected {} operands, but got {}", name(dtype), name(other));
    }
  }
  // Starting from the nearer end makes weights of 0 and 1 exact.
  const Expr start = x[0];
  const Expr end = x[1];
  const Expr weight = x.precise(2);
  const Expr nearStart = abs(weight) < 0.5;
  return apply(Op::Fma, select(nearStart, weight, weight - 1), end - start, select(nearStart, start, end));
}

/// A bound past the end of an integer dtype is harmless on the open side, and an error on the other.
Expr integerBound(const Elements& x, size_t k, Op op) {
  Number bound = x.operand(k).number();
  const int64_t inRange =
      std::clamp(bound.integer(), lowest(x.dtype()).integer(), highest(x.dtype()).integer());
  if (op == Op::Max ? inRange < bound.integer() : inRange > bound.integer()) {
    fail("the bound {} is outside the range of {}", bound.integer(), name(x.dtype()));
  }
  bound.value = Scalar::ofInteger(inRange);
  return bound.expr(computeType(x.dtype()));
}

/// `value`, kept on one side of operand `k` by `op`, which is Max or Min.
Expr bounded(const Elements& x, const Expr& value, size_t k, Op op) {
  if (x.operand(k).isNone()) return value;
  if (x.operand(k).isNumber()) admit(Takes::Numbers, x.dtype());
  if (x.operand(k).isNumber() && isInteger(x.dtype())) return apply(op, value, integerBound(x, k, op));
  const Expr bound = x.checked(k);
  const std::optional<double> known = x.known(k);
  if (!known || std::isnan(*known)) return apply(op, value, bound);
  return op == Op::Max ? atLeast(value, bound) : atMost(value, bound);
}

Operand lowerClamp(const Call& call) {
  if (call[1].isNone() && call[2].isNone()) fail("needs at least one of min and max");
  const Takes takes = call[1].isNone() || call[2].isNone() ? Takes::All : Takes::Numbers;
  return elementwise(call.operands(), admit(takes, resultType(call.operands())),
                     [](const Elements& x) { return bounded(x, bounded(x, x[0], 1, Op::Max), 2, Op::Min); });
}

Expr replaceNonFinite(const Elements& x) {
  const Expr value = x[0];
  if (!isFloating(x.dtype())) return value;
  const auto given = [&](size_t k, double otherwise) {
    return x.operand(k).isNone() ? x.literal(otherwise) : x[k];
  };
  const double largest = largestFinite(x.dtype());
  const Expr finite = select(equal(value, HUGE_VAL), given(2, largest),
                             select(equal(value, -HUGE_VAL), given(3, -largest), value));
  return select(isNan(value), given(1, 0), finite);
}

}  // namespace

void registerArithmetic(Registrar& ops) {
  using enum Takes;
  addElementwise(ops, "aten::add(Tensor self, Tensor other, Scalar alpha=1)", All, addScaled);
  addElementwise(ops, "aten::sub(Tensor self, Tensor other, Scalar alpha=1)", All,
                 [](const Elements& x) { return subtractScaled(x, 0, 1); });
  addElementwise(ops, "aten::rsub(Tensor self, Tensor other, Scalar alpha=1)", All,
                 [](const Elements& x) { return subtractScaled(x, 1, 0); });
  addElementwise(ops, "aten::mul(Tensor self, Tensor other)", All,
                 [](const Elements& x) { return x[0] * factorOf(x); });

  ops.add("aten::div(Tensor self, Tensor other, str? rounding_mode=None)", OpClass::Elementwise,
          lowerDivision);
  ops.alias("aten::true_divide", "aten::div");
  addElementwise(ops, "aten::floor_divide(Tensor self, Tensor other)", Numbers, flooredQuotient);
  addElementwise(ops, "aten::remainder(Tensor self, Tensor other)", Numbers, flooredRemainder);
  addElementwise(ops, "aten::fmod(Tensor self, Tensor other)", Numbers,
                 [](const Elements& x) { return apply(Op::Rem, x[0], guardDivisor(x[1])); });

  addElementwise(ops, "aten::pow(Tensor self, Tensor exponent)", All, anyPower);
  ops.add("aten::square(Tensor self)", OpClass::Elementwise, [](const Call& call) {
    return call.op("aten::pow", {call[0], 2});
  });
  addElementwise(ops, "aten::sqrt(Tensor self)", AsFloats, Op::Sqrt);
  addElementwise(ops, "aten::rsqrt(Tensor self)", AsFloats,
                 [](const Elements& x) { return 1 / apply(Op::Sqrt, x[0]); });
  addElementwise(ops, "aten::reciprocal(Tensor self)", AsFloats, [](const Elements& x) { return 1 / x[0]; });
  addElementwise(ops, "aten::hypot(Tensor self, Tensor other)", Floats, Op::Hypot);

  addElementwise(ops, "aten::neg(Tensor self)", Numbers, Op::Neg);
  addElementwise(ops, "aten::abs(Tensor self)", Numbers, Op::Abs);
  addElementwise(ops, "aten::sign(Tensor self)", All, signOf);
  ops.alias("aten::sgn", "aten::sign");
  addElementwise(ops, "aten::copysign(Tensor self, Tensor other)", AsFloats, Op::CopySign);

  addElementwise(ops, "aten::addcmul(Tensor self, Tensor tensor1, Tensor tensor2, Scalar value=1)", Numbers,
                 [](const Elements& x) {
                   return apply(Op::Fma, x.known(3) == 1 ? x[1] : x.precise(3) * x[1], x[2], x[0]);
                 });
  addElementwise(ops, "aten::addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, Scalar value=1)", Floats,
                 addQuotient);
  addElementwise(ops, "aten::lerp(Tensor self, Tensor end, Tensor weight)", Floats, interpolate);

  addElementwise(ops, "aten::maximum(Tensor self, Tensor other)", All, Op::Max);
  addElementwise(ops, "aten::minimum(Tensor self, Tensor other)", All, Op::Min);
  addElementwise(ops, "aten::max(Tensor self, Tensor other)", All, Op::Max);
  addElementwise(ops, "aten::min(Tensor self, Tensor other)", All, Op::Min);
  ops.add("aten::clamp(Tensor self, Tensor? min=None, Tensor? max=None)", OpClass::Elementwise, lowerClamp);
  addElementwise(ops, "aten::clamp_min(Tensor self, Tensor min)", All,
                 [](const Elements& x) { return bounded(x, x[0], 1, Op::Max); });
  addElementwise(ops, "aten::clamp_max(Tensor self, Tensor max)", All,
                 [](const Elements& x) { return bounded(x, x[0], 1, Op::Min); });
  addElementwise(ops,
                 "aten::nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)",
                 All, replaceNonFinite);
}

}  // namespace frit
