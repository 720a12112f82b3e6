#include "ops/common/composing.h"

#include "base/error.h"

namespace frit {

StageRef mapElements(const StageRef& source, const std::function<Expr(const Expr&)>& function) {
  return compute(source.shape(), [&](const Indices& at) { return function(source.load(at)); });
}

StageRef castElements(const StageRef& source, DType dtype) {
  if (source.dtype() == dtype) return source;
  return mapElements(source, [&](const Expr& value) { return cast(value, dtype); });
}

StageRef filledWith(Shape shape, const Expr& value) {
  return compute(std::move(shape), [&](const Indices&) { return value; });
}

Expr loadWide(const StageRef& source, Indices position) {
  return cast(source.load(std::move(position)), computeType(source.dtype()));
}

StageRef plainTensor(const Operand& operand) {
  StageRef tensor = operand.tensor();
  if (isQuantized(tensor.dtype())) fail("{} is not supported; dequantize it first", name(tensor.dtype()));
  return tensor;
}

StageRef floatingTensor(const Operand& operand) {
  StageRef tensor = operand.tensor();
  if (!isFloating(tensor.dtype())) fail("expected a floating-point tensor, not {}", name(tensor.dtype()));
  return tensor;
}

void requireMultipliable(const StageRef& left, const StageRef& right) {
  if (left.dtype() != right.dtype() || !(isFloating(left.dtype()) || isInteger(left.dtype()))) {
    fail("cannot multiply {} by {}", name(left.dtype()), name(right.dtype()));
  }
}

void requireShape(const StageRef& tensor, const Shape& shape, const char* role) {
  if (tensor.shape() != shape) fail("{} has shape {}, not {}", role, str(tensor.shape()), str(shape));
}

DType positionType(int64_t count) {
  return count <= highest(DType::Int32).integer() ? DType::Int32 : DType::Int64;
}

}  // namespace frit
