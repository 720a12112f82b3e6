#include "base/dtype.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"

namespace frit {
namespace {

struct DTypeFacts {
  const char* name;
  int64_t size;
  int64_t code;  ///< PyTorch's ScalarType.
};

constexpr std::array<DTypeFacts, 12> kDTypes{{{"bool", 1, 11},
                                              {"uint8", 1, 0},
                                              {"int8", 1, 1},
                                              {"int16", 2, 2},
                                              {"int32", 4, 3},
                                              {"int64", 8, 4},
                                              {"float16", 2, 5},
                                              {"bfloat16", 2, 15},
                                              {"float32", 4, 6},
                                              {"float64", 8, 7},
                                              {"quint8", 1, 13},
                                              {"qint8", 1, 12}}};

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double fromFloat16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  double magnitude = std::ldexp(exponent == 0 ? fraction : fraction + 1024, std::max(exponent, 1) - 25);
  if (exponent == 31) magnitude = fraction == 0 ? kInfinity : std::nan("");
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

uint16_t toFloat16(float value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  if (magnitude >= 65520) return sign | 0x7c00;
  const int exponent = std::max(std::ilogb(magnitude), -14);
  // A significand that rounds up to 2048 carries into the exponent, as it should.
  const auto significand = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return sign | (((exponent + 14) << 10) + significand);
}

double fromBFloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t toBFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

double roundFloat(float value, DType dtype) {
  if (dtype == DType::Float16) return fromFloat16(toFloat16(value));
  return dtype == DType::BFloat16 ? fromBFloat16(toBFloat16(value)) : value;
}

int64_t wrapInteger(int64_t value, DType dtype) {
  const int64_t spare = 64 - 8 * elementSize(dtype);
  if (storageType(dtype) == DType::UInt8) return value & 255;
  return static_cast<int64_t>(static_cast<uint64_t>(value) << spare) >> spare;
}

// Like the hardware, gives the least integer for a value that does not fit.
int64_t truncateReal(double value, DType dtype) {
  const double limit = dtype == DType::Int64 ? 0x1p63 : 0x1p31;
  return static_cast<int64_t>(value > -limit && value < limit ? value : -limit);
}

template <class T>
T readAs(const void* data, int64_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + offset * int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <class T>
void writeAs(void* data, int64_t offset, T value) {
  std::memcpy(static_cast<char*>(data) + offset * int64_t{sizeof(T)}, &value, sizeof(T));
}

}  // namespace

const char* name(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).name; }
int64_t elementSize(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).size; }
int64_t scalarTypeCode(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).code; }

DType dtypeWithCode(int64_t code) {
  const auto* found = std::ranges::find(kDTypes, code, &DTypeFacts::code);
  if (found == kDTypes.end())
    fail("the {}dtype with code {} is not supported", code >= 8 && code <= 10 ? "complex " : "", code);
  return static_cast<DType>(found - kDTypes.begin());
}

DType promoteTypes(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::UInt8 && high == DType::Int8) return DType::Int16;
  if (low == DType::Float16 && high == DType::BFloat16) return DType::Float32;
  return high;
}

Scalar convert(Scalar value, DType from, DType to) {
  const bool real = isFloating(from);
  if (to == DType::Bool) return Scalar::ofInteger((real ? value.real() != 0 : value.integer() != 0) ? 1 : 0);
  if (to == DType::Float64) return real ? value : Scalar::ofReal(static_cast<double>(value.integer()));
  if (isFloating(to)) {
    return Scalar::ofReal(
        roundFloat(real ? static_cast<float>(value.real()) : static_cast<float>(value.integer()), to));
  }
  return Scalar::ofInteger(wrapInteger(real ? truncateReal(value.real(), to) : value.integer(), to));
}

Scalar highest(DType dtype) {
  if (isFloating(dtype)) return Scalar::ofReal(kInfinity);
  if (dtype == DType::Bool) return Scalar::ofInteger(1);
  if (storageType(dtype) == DType::UInt8) return Scalar::ofInteger(255);
  return Scalar::ofInteger(INT64_MAX >> (64 - 8 * elementSize(dtype)));
}

Scalar lowest(DType dtype) {
  if (isFloating(dtype)) return Scalar::ofReal(-kInfinity);
  return Scalar::ofInteger(storageType(dtype) <= DType::UInt8 ? 0 : -highest(dtype).integer() - 1);
}

Scalar readElement(const void* data, DType dtype, int64_t offset) {
  switch (storageType(dtype)) {
    case DType::Bool: return Scalar::ofInteger(readAs<uint8_t>(data, offset) != 0 ? 1 : 0);
    case DType::UInt8: return Scalar::ofInteger(readAs<uint8_t>(data, offset));
    case DType::Int8: return Scalar::ofInteger(readAs<int8_t>(data, offset));
    case DType::Int16: return Scalar::ofInteger(readAs<int16_t>(data, offset));
    case DType::Int32: return Scalar::ofInteger(readAs<int32_t>(data, offset));
    case DType::Float16: return Scalar::ofReal(fromFloat16(readAs<uint16_t>(data, offset)));
    case DType::BFloat16: return Scalar::ofReal(fromBFloat16(readAs<uint16_t>(data, offset)));
    case DType::Float32: return Scalar::ofReal(readAs<float>(data, offset));
    default: return readAs<Scalar>(data, offset);
  }
}

void writeElement(void* data, DType dtype, int64_t offset, Scalar value) {
  switch (storageType(dtype)) {
    case DType::Bool:
    case DType::UInt8:
    case DType::Int8: return writeAs(data, offset, static_cast<uint8_t>(value.integer()));
    case DType::Int16: return writeAs(data, offset, static_cast<int16_t>(value.integer()));
    case DType::Int32: return writeAs(data, offset, static_cast<int32_t>(value.integer()));
    case DType::Float16: return writeAs(data, offset, toFloat16(static_cast<float>(value.real())));
    case DType::BFloat16: return writeAs(data, offset, toBFloat16(static_cast<float>(value.real())));
    case DType::Float32: return writeAs(data, offset, static_cast<float>(value.real()));
    default: return writeAs(data, offset, value);
  }
}

}  // namespace frit
