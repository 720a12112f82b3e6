#include "onnx/elements.h"

#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "base/error.h"

namespace frit::onnx {
namespace {

using enum DType;

constexpr std::array<ElementType, 17> kElementTypes{{
    {1, 32, Float32, Float32, true},
    {2, 8, UInt8, UInt8, false},
    {3, 8, Int8, Int8, true},
    {4, 16, Int16, Int32, false},
    {5, 16, Int16, Int16, true},
    {6, 32, Int32, Int32, true},
    {7, 64, Int64, Int64, true},
    {9, 8, Bool, Bool, false},
    {10, 16, Float16, Float16, true},
    {11, 64, Float64, Float64, true},
    {12, 32, Int32, Int64, false},
    {13, 64, Int64, Int64, false},
    {16, 16, BFloat16, BFloat16, true},
    {21, 4, UInt8, UInt8, false},
    {22, 4, UInt8, Int8, true},
    {25, 2, UInt8, UInt8, false},
    {26, 2, UInt8, Int8, true},
}};

constexpr std::array kElementNames{
    "undefined", "float",      "uint8",      "int8",         "uint16",         "int16",      "int32",
    "int64",     "string",     "bool",       "float16",      "double",         "uint32",     "uint64",
    "complex64", "complex128", "bfloat16",   "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz",
    "uint4",     "int4",       "float4e2m1", "float8e8m0",   "uint2",          "int2"};

}  // namespace

bool ElementType::isCarried() const { return isInteger(dtype) && (bits < 8 || (bits > 8 && !isSigned)); }

const ElementType& elementType(int64_t code) {
  const auto* found = std::ranges::find(kElementTypes, code, &ElementType::code);
  if (found == kElementTypes.end()) fail("the element type {} is not supported", elementName(code));
  return *found;
}

std::string elementName(int64_t code) {
  return code >= 0 && code < std::ssize(kElementNames) ? kElementNames.at(code) : std::to_string(code);
}

}  // namespace frit::onnx
