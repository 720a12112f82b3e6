// Exponentials, logarithms, and the trigonometric, hyperbolic and special functions.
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
  addElementwise(ops, "aten::atan2(Tensor self, Tensor other)", AsFloats, Op::Atan2);
  addElementwise(ops, "aten::logit(Tensor self, float? eps=None)", AsFloats, logOdds);
  addElementwise(ops, "aten::logaddexp(Tensor self, Tensor other)", Floats,
                 [](const Elements& x) { return logAddExp(x[0], x[1]); });
}

}  // namespace frit
