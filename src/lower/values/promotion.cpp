#include "lower/values/promotion.h"

#include <cmath>
#include <limits>
#include <optional>

#include "base/error.h"

namespace frit {
namespace {

int promotionCategory(DType dtype) {
  if (isFloating(dtype)) return 2;
  return dtype == DType::Bool ? 0 : 1;
}

void promoteInto(std::optional<DType>& result, DType dtype) {
  result = result ? promoteTypes(*result, dtype) : dtype;
}

bool fitsInteger(const Number& number, DType dtype) {
  const int64_t low = lowest(dtype).integer();
  const int64_t high = highest(dtype).integer();
  if (isFloating(number.dtype)) {
    return number.real() >= static_cast<double>(low) && number.real() <= static_cast<double>(high);
  }
  // An unsigned dtype takes negative integers too, and wraps them.
  return number.integer() >= (low == 0 ? -high : low) && number.integer() <= high;
}

bool fitsFloat(const Number& number, DType dtype) {
  if (number.runtime || !std::isfinite(number.real())) return true;
  return std::abs(number.real()) <= largestFinite(dtype);
}

}  // namespace

DType resultType(std::span<const Operand> operands) {
  std::optional<DType> dimensioned;
  std::optional<DType> rankZero;
  std::optional<DType> numbers;
  for (const Operand& operand : operands) {
    if (operand.isNumber()) {
      const DType dtype = operand.number().dtype;
      promoteInto(numbers, isFloating(dtype) ? DType::Float32 : dtype);
    } else if (!operand.isNone()) {
      const StageRef tensor = operand.tensor();
      if (isQuantized(tensor.dtype()))
        fail("cannot take a {} tensor: dequantize it first", name(tensor.dtype()));
      promoteInto(tensor.rank() > 0 ? dimensioned : rankZero, tensor.dtype());
    }
  }
  std::optional<DType> result;
  for (const std::optional<DType>& dtype : {dimensioned, rankZero, numbers}) {
    if (dtype && (!result || promotionCategory(*dtype) > promotionCategory(*result))) result = dtype;
  }
  if (!result) fail("expected a tensor or a number");
  return *result;
}

double largestFinite(DType dtype) {
  switch (dtype) {
    case DType::Float16: return 0x1.ffcp15;
    case DType::BFloat16: return 0x1.fep127;
    case DType::Float32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

Expr checkedNumber(const Number& number, DType dtype) {
  const bool fits =
      isFloating(dtype) ? fitsFloat(number, dtype) : !isInteger(dtype) || fitsInteger(number, dtype);
  if (!fits) fail("{} cannot be converted to {} without overflow", number.real(), name(dtype));
  return number.expr(dtype);
}

}  // namespace frit
