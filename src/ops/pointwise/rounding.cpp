// Rounding to whole numbers and to decimal places.
#include <cmath>

#include "ops/common/elementwise.h"
#include "ops/families.h"

namespace frit {
namespace {

Expr roundToDecimals(const Elements& x) {
  const Number& decimals = x.operand(1).number();
  const Number power{DType::Float64, Scalar::ofReal(std::pow(10.0, std::abs(decimals.real()))),
                     decimals.varying};
  const Expr scale = power.expr(computeType(x.dtype()));
  if (decimals.integer() < 0) return apply(Op::Round, x[0] / scale) * scale;
  return apply(Op::Round, x[0] * scale) / scale;
}

}  // namespace

void registerRounding(Registrar& ops) {
  using enum Takes;
  addElementwise(ops, "aten::floor(Tensor self)", Numbers, Op::Floor);
  addElementwise(ops, "aten::ceil(Tensor self)", Numbers, Op::Ceil);
  addElementwise(ops, "aten::trunc(Tensor self)", Numbers, Op::Trunc);
  addElementwise(ops, "aten::round(Tensor self)", Numbers, Op::Round);
  addElementwise(ops, "aten::round(Tensor self, int decimals)", Floats, roundToDecimals);
  addElementwise(ops, "aten::frac(Tensor self)", Floats,
                 [](const Elements& x) { return x[0] - apply(Op::Trunc, x[0]); });
}

}  // namespace frit
