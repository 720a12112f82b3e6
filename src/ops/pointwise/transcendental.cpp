// Exponentials, logarithms, and the trigonometric, hyperbolic and special functions.
#include <cmath>
#include <numbers>

#include "ops/common/elementwise.h"
#include "ops/families.h"

namespace frit {
namespace {

Expr logOdds(const Elements& x) {
  Expr p = x[0];
  if (!x.operand(1).isNone()) {
    const Expr low = x[1];
    const Expr high = x.rounded(1 - low);
    // A negative margin means none.
    p = select(low < 0, p, select(p < low, low, atMost(p, high)));
  }
  return apply(Op::Log, x.rounded(p / x.rounded(1 - p)));
}

/// The derivative of lgamma, from its asymptotic series at 10 past the argument.
Expr digamma(const Elements& elements) {
  constexpr int kShift = 10;
  // Each is a Bernoulli number over its index, from the 14th down to the 2nd.
  constexpr std::array kSeries = {1.0 / 12,  -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                  1.0 / 252, -1.0 / 120,     1.0 / 12};
  const Expr x = elements[0];
  const Expr positive = select(x < 0, 1 - x, x);
  const Expr inverse = 1 / (positive + kShift);
  Expr series = elements.literal(0);
  for (const double coefficient : kSeries) series = (series + coefficient) * inverse * inverse;
  Expr value = apply(Op::Log, positive + kShift) - inverse / 2 - series;
  for (int k = kShift - 1; k > 0; --k) value = value - 1 / (positive + k);
  value = value - 1 / positive;
  const Expr fraction = x - apply(Op::Round, x);
  const Expr reflected = value - std::numbers::pi / apply(Op::Tan, fraction * std::numbers::pi);
  return select(x < 0, select(equal(fraction, 0), NAN, reflected), value);
}

}  // namespace

void registerTranscendental(Registrar& ops) {
  using enum Takes;
  addElementwise(ops, "aten::exp(Tensor self)", AsFloats, Op::Exp);
  addElementwise(ops, "aten::exp2(Tensor self)", AsFloats, Op::Exp2);
  addElementwise(ops, "aten::expm1(Tensor self)", AsFloats, Op::Expm1);
  addElementwise(ops, "aten::log(Tensor self)", AsFloats, Op::Log);
  addElementwise(ops, "aten::log2(Tensor self)", AsFloats, Op::Log2);
  addElementwise(ops, "aten::log10(Tensor self)", AsFloats, Op::Log10);
  addElementwise(ops, "aten::log1p(Tensor self)", AsFloats, Op::Log1p);
  addElementwise(ops, "aten::sin(Tensor self)", AsFloats, Op::Sin);
  addElementwise(ops, "aten::cos(Tensor self)", AsFloats, Op::Cos);
  addElementwise(ops, "aten::tan(Tensor self)", AsFloats, Op::Tan);
  addElementwise(ops, "aten::asin(Tensor self)", AsFloats, Op::Asin);
  addElementwise(ops, "aten::acos(Tensor self)", AsFloats, Op::Acos);
  addElementwise(ops, "aten::atan(Tensor self)", AsFloats, Op::Atan);
  addElementwise(ops, "aten::sinh(Tensor self)", AsFloats, Op::Sinh);
  addElementwise(ops, "aten::cosh(Tensor self)", AsFloats, Op::Cosh);
  addElementwise(ops, "aten::tanh(Tensor self)", AsFloats, Op::Tanh);
  addElementwise(ops, "aten::asinh(Tensor self)", AsFloats, Op::Asinh);
  addElementwise(ops, "aten::acosh(Tensor self)", AsFloats, Op::Acosh);
  addElementwise(ops, "aten::atanh(Tensor self)", AsFloats, Op::Atanh);
  addElementwise(ops, "aten::erf(Tensor self)", AsFloats, Op::Erf);
  addElementwise(ops, "aten::erfc(Tensor self)", AsFloats, Op::Erfc);
  addElementwise(ops, "aten::lgamma(Tensor self)", AsFloats, Op::Lgamma);
  addElementwise(ops, "aten::digamma(Tensor self)", AsFloats, digamma);
  addElementwise(ops, "aten::atan2(Tensor self, Tensor other)", AsFloats, Op::Atan2);
  addElementwise(ops, "aten::logit(Tensor self, float? eps=None)", AsFloats, logOdds);
  addElementwise(ops, "aten::logaddexp(Tensor self, Tensor other)", Floats,
                 [](const Elements& x) { return logAddExp(x[0], x[1]); });
}

}  // namespace frit
