// Facts about dtypes, and single values of any dtype.
#pragma once

#include <frit/tensor.h>

#include <bit>
#include <cstdint>

namespace frit {

constexpr bool isHalf(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
constexpr bool isFloating(DType dtype) { return dtype >= DType::Float16 && dtype <= DType::Float64; }
/// Excludes Bool and the quantized dtypes.
constexpr bool isInteger(DType dtype) { return dtype >= DType::UInt8 && dtype <= DType::Int64; }
constexpr bool isQuantized(DType dtype) { return dtype >= DType::QUInt8; }

/// The integer dtype that a quantized dtype is stored as. Any other dtype is itself.
constexpr DType storageType(DType dtype) {
  if (!isQuantized(dtype)) return dtype;
  return dtype == DType::QUInt8 ? DType::UInt8 : DType::Int8;
}

/// The dtype in which values are held and computed: Bool, Int32, Int64, Float32 or Float64.
constexpr DType computeType(DType dtype) {
  if (isHalf(dtype)) return DType::Float32;
  return isInteger(storageType(dtype)) && dtype != DType::Int64 ? DType::Int32 : dtype;
}

/// torch.promote_types.
DType promoteTypes(DType a, DType b);
/// The int that stands for a dtype among an op's operands, such as 6 for Float32.
int64_t scalarTypeCode(DType dtype);
DType dtypeWithCode(int64_t code);

/// One value, whose dtype is known from its context. Floats are held as doubles and the rest as int64.
struct Scalar {
  int64_t bits = 0;

  static Scalar ofInteger(int64_t value) { return {value}; }
  static Scalar ofReal(double value) { return {std::bit_cast<int64_t>(value)}; }
  int64_t integer() const { return bits; }
  double real() const { return std::bit_cast<double>(bits); }
  bool operator==(const Scalar&) const = default;
};

/// Converts as Tensor.to does on x86: rounds floats to nearest even, truncates to integers, and wraps.
Scalar convert(Scalar value, DType from, DType to);
/// The least and the greatest value. For floats these are the infinities.
Scalar lowest(DType dtype);
Scalar highest(DType dtype);

Scalar readElement(const void* data, DType dtype, int64_t offset);
/// `value` must be representable in `dtype`.
void writeElement(void* data, DType dtype, int64_t offset, Scalar value);

}  // namespace frit
