// Comparisons, logical and bitwise ops, and choosing between elements.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "lower/values/promotion.h"
#include "ops/common/elementwise.h"
#include "ops/families.h"

namespace frit {
namespace {

Formula onTruthValues(Op op) {
  return [op](const Elements& x) { return apply(op, cast(x[0], DType::Bool), cast(x[1], DType::Bool)); };
}

/// A test of floats, which has the answer `otherwise` for all other dtypes.
Formula floatTest(Expr (*test)(const Expr&), bool otherwise) {
  return [=](const Elements& x) {
    return isFloating(x.dtype()) ? test(x[0]) : constant(DType::Bool, Scalar::ofInteger(otherwise ? 1 : 0));
  };
}

/// Operand `k` as one side of a choice. That needs no arithmetic, so half types stay as they are.
Expr sideOfChoice(const Elements& x, size_t k, bool checked) {
  const Operand& side = x.operand(k);
  return checked && side.isNumber() ? checkedNumber(side.number(), x.dtype()) : x.as(k, x.dtype());
}

Operand lowerWhere(const Call& call) {
  const DType condition = resultType({call[0]});
  if (condition > DType::UInt8) fail("expected a bool condition, but got {}", name(condition));
  return elementwise(call.operands(), resultType({call[1], call[2]}), [](const Elements& x) {
    // Unlike masked_fill, it lets a number overflow a half type.
    const bool checked = !isHalf(x.dtype());
    return select(x.as(0, DType::Bool), sideOfChoice(x, 1, checked), sideOfChoice(x, 2, checked));
  });
}

Operand lowerMaskedFill(const Call& call) {
  const DType mask = resultType({call[1]});
  if (mask != DType::Bool) fail("expected a bool mask, but got {}", name(mask));
  if (call[2].isTensor() && call[2].tensor().rank() != 0) {
    fail("the value must have rank 0, but has shape {}", str(call[2].tensor().shape()));
  }
  return elementwise(call.operands(), resultType({call[0]}), [](const Elements& x) {
    return select(x.as(1, DType::Bool), sideOfChoice(x, 2, true), x.as(0, x.dtype()));
  });
}

/// Zeroes the elements of each matrix that are above the given diagonal, or below it.
Operand keepTriangle(const Call& call, bool lower) {
  const StageRef self = call[0].tensor();
  const DType dtype = resultType({self});
  if (self.rank() < 2) fail("expected at least 2 dimensions, but got {}", str(self.shape()));
  const DType counter = self.size(-2) + self.size(-1) < INT32_MAX ? DType::Int32 : DType::Int64;
  const Expr diagonal =
      integerParameter(std::clamp(call[1].integer(), -self.size(-2), self.size(-1)), counter);
  return compute(self.shape(), [&](const Indices& position) {
    const Expr offset = indexValue(position.back() - position[self.rank() - 2], counter);
    return select(lower ? offset <= diagonal : offset >= diagonal, self.load(position), constant(dtype, {}));
  });
}

}  // namespace

void registerLogic(Registrar& ops) {
  using enum Takes;
  addElementwise(ops, "aten::eq(Tensor self, Tensor other)", All, Op::Eq);
  addElementwise(ops, "aten::ne(Tensor self, Tensor other)", All, Op::Ne);
  addElementwise(ops, "aten::lt(Tensor self, Tensor other)", All, Op::Lt);
  addElementwise(ops, "aten::le(Tensor self, Tensor other)", All, Op::Le);
  addElementwise(ops, "aten::gt(Tensor self, Tensor other)", All,
                 [](const Elements& x) { return x[0] > x[1]; });
  addElementwise(ops, "aten::ge(Tensor self, Tensor other)", All,
                 [](const Elements& x) { return x[0] >= x[1]; });
  addElementwise(ops, "aten::isnan(Tensor self)", All, floatTest(isNan, false));
  addElementwise(ops, "aten::isinf(Tensor self)", All,
                 floatTest([](const Expr& x) { return equal(abs(x), HUGE_VAL); }, false));
  addElementwise(ops, "aten::isfinite(Tensor self)", All,
                 floatTest([](const Expr& x) { return abs(x) < HUGE_VAL; }, true));
  addElementwise(ops, "aten::signbit(Tensor self)", All, [](const Elements& x) {
    return isFloating(x.dtype()) ? apply(Op::CopySign, 1, x[0]) < 0 : x[0] < 0;
  });
  addElementwise(ops, "aten::fmax(Tensor self, Tensor other)", All,
                 [](const Elements& x) { return select((x[0] < x[1]) | isNan(x[0]), x[1], x[0]); });
  addElementwise(ops, "aten::fmin(Tensor self, Tensor other)", All,
                 [](const Elements& x) { return select((x[1] < x[0]) | isNan(x[0]), x[1], x[0]); });

  addElementwise(ops, "aten::logical_and(Tensor self, Tensor other)", All, onTruthValues(Op::And));
  addElementwise(ops, "aten::logical_or(Tensor self, Tensor other)", All, onTruthValues(Op::Or));
  addElementwise(ops, "aten::logical_xor(Tensor self, Tensor other)", All, onTruthValues(Op::Xor));
  addElementwise(ops, "aten::logical_not(Tensor self)", All,
                 [](const Elements& x) { return ~x.as(0, DType::Bool); });

  addElementwise(ops, "aten::bitwise_and(Tensor self, Tensor other)", Bits, Op::And);
  addElementwise(ops, "aten::bitwise_or(Tensor self, Tensor other)", Bits, Op::Or);
  addElementwise(ops, "aten::bitwise_xor(Tensor self, Tensor other)", Bits, Op::Xor);
  addElementwise(ops, "aten::bitwise_not(Tensor self)", Bits, Op::Not);
  addElementwise(ops, "aten::bitwise_left_shift(Tensor self, Tensor other)", Integers, Op::ShiftLeft);
  addElementwise(ops, "aten::bitwise_right_shift(Tensor self, Tensor other)", Integers, Op::ShiftRight);
  ops.alias("aten::__and__", "aten::bitwise_and");
  ops.alias("aten::__or__", "aten::bitwise_or");
  ops.alias("aten::__xor__", "aten::bitwise_xor");
  ops.alias("aten::__lshift__", "aten::bitwise_left_shift");
  ops.alias("aten::__rshift__", "aten::bitwise_right_shift");

  ops.add("aten::where(Tensor condition, Tensor self, Tensor other)", OpClass::Elementwise, lowerWhere);
  ops.add("aten::masked_fill(Tensor self, Tensor mask, Tensor value)", OpClass::Elementwise, lowerMaskedFill);
  ops.add("aten::tril(Tensor self, int diagonal=0)", OpClass::Elementwise,
          [](const Call& call) { return keepTriangle(call, true); });
  ops.add("aten::triu(Tensor self, int diagonal=0)", OpClass::Elementwise,
          [](const Call& call) { return keepTriangle(call, false); });
}

}  // namespace frit
