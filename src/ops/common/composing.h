// Small steps and checks that the families of reductions and contractions share.
#pragma once

#include "lower/values/movement.h"

namespace frit {

/// Replaces each element of `source` by a function of it.
StageRef mapElements(const StageRef& source, const std::function<Expr(const Expr&)>& function);
StageRef castElements(const StageRef& source, DType dtype);
/// A tensor whose elements are all `value`, in its dtype.
StageRef filledWith(Shape shape, const Expr& value);
/// An element in its compute type.
Expr loadWide(const StageRef& source, Indices position);
/// Fails on a quantized tensor.
StageRef plainTensor(const Operand& operand);
/// Fails unless the operand is a tensor of a floating dtype.
StageRef floatingTensor(const Operand& operand);
/// Fails unless the factors of a contraction have one dtype, which is numeric.
void requireMultipliable(const StageRef& left, const StageRef& right);
/// Fails unless `tensor` has this shape. `role` is its name in the message.
void requireShape(const StageRef& tensor, const Shape& shape, const char* role);
/// The dtype for positions below `count`. Int32 makes faster kernels.
DType positionType(int64_t count);

}  // namespace frit
