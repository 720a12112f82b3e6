// PyTorch's rules for the dtype of a result, and for the numbers that a dtype can take.
#pragma once

#include <span>

#include "lower/values/operand.h"

namespace frit {

/// torch.result_type. Tensors with dimensions decide. Those of rank 0, and after them numbers, count only
/// if they are of a higher category (bool, integer, float). None is skipped, and quantized tensors fail.
DType resultType(std::span<const Operand> operands);
inline DType resultType(std::initializer_list<Operand> operands) { return resultType(std::span(operands)); }

/// The dtype in which an op that needs fractions takes `dtype`.
constexpr DType floatingType(DType dtype) { return isFloating(dtype) ? dtype : DType::Float32; }

/// The greatest finite value of a floating dtype.
double largestFinite(DType dtype);

/// `number` as `dtype`, for the ops that fail where it does not fit. A `float` argument is not checked
/// against a floating dtype, so that one plan serves all its values: it overflows to infinity.
Expr checkedNumber(const Number& number, DType dtype);

}  // namespace frit
