#include "ops/common/elementwise.h"

#include "base/error.h"
#include "lower/values/promotion.h"

namespace frit {
namespace {

size_t tensorParameterCount(std::string_view schema) {
  size_t count = 0;
  for (size_t at = 0; (at = schema.find("Tensor ", at)) != std::string_view::npos; ++at) ++count;
  return count;
}

bool isTaken(Takes takes, DType dtype) {
  switch (takes) {
    case Takes::Numbers: return dtype != DType::Bool;
    case Takes::Floats: return isFloating(dtype);
    case Takes::Bits: return !isFloating(dtype);
    case Takes::Integers: return isInteger(dtype);
    default: return true;
  }
}

}  // namespace

Expr Elements::operator[](size_t k) const {
  if (!promoted_.at(k)) promoted_[k] = widen(as(k, dtype_));
  return promoted_[k];
}

Expr Elements::as(size_t k, DType dtype) const {
  if (operand(k).isNumber()) return operand(k).number().expr(dtype);
  return cast(operand(k).tensor().loadBroadcast(position_), dtype);
}

Expr Elements::checked(size_t k) const {
  return operand(k).isNumber() ? widen(checkedNumber(operand(k).number(), dtype_)) : (*this)[k];
}

Expr Elements::precise(size_t k) const {
  return isHalf(dtype_) && operand(k).isNumber() ? checkedNumber(operand(k).number(), DType::Float32)
                                                 : checked(k);
}

Expr Elements::literal(double value) const {
  const DType dtype = computeType(dtype_);
  return constant(dtype, convert(Scalar::ofReal(value), DType::Float64, dtype));
}

std::optional<double> Elements::known(size_t k) const {
  if (!operand(k).isNumber() || operand(k).number().varying) return std::nullopt;
  return operand(k).real();
}

DType admit(Takes takes, DType dtype) {
  if (!isTaken(takes, dtype)) fail("not defined for {}", name(dtype));
  return takes == Takes::AsFloats ? floatingType(dtype) : dtype;
}

StageRef elementwise(const Operand::List& operands, DType dtype, const Formula& formula) {
  Shape shape;
  for (const Operand& operand : operands) {
    if (!operand.isTensor()) continue;
    const StageRef tensor = operand.tensor();
    if (tensor.shape() != shape) shape = broadcastShapes(shape, tensor.shape());
  }
  return compute(std::move(shape), [&](const Indices& position) {
    const Expr value = formula(Elements(operands, dtype, position));
    return value.dtype() == DType::Bool ? value : cast(value, dtype);
  });
}

void addElementwise(Registrar& registrar, std::string_view schema, Takes takes, Formula formula) {
  const size_t count = tensorParameterCount(schema);
  registrar.add(schema, OpClass::Elementwise, [=, formula = std::move(formula)](const Call& call) -> Operand {
    const DType dtype = resultType(std::span(call.operands()).first(count));
    return elementwise(call.operands(), admit(takes, dtype), formula);
  });
}

void addElementwise(Registrar& registrar, std::string_view schema, Takes takes, Op op) {
  const bool binary = tensorParameterCount(schema) == 2;
  addElementwise(registrar, schema, takes,
                 [=](const Elements& x) { return apply(op, x[0], binary ? x[1] : Expr()); });
}

Expr softplusTail(const Expr& x) {
  const Expr small = apply(Op::Exp, -abs(x));
  const Expr sum = 1 + small;
  // The second term restores what rounding took from the sum, which is all of `small` far from zero.
  return apply(Op::Log, sum) + (small - (sum - 1));
}

Expr logAddExp(const Expr& a, const Expr& b) {
  // The difference of equal infinities would be NaN.
  return maximum(a, b) + softplusTail(select(equal(a, b), 0, a - b));
}

}  // namespace frit
