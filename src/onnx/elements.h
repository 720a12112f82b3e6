// ONNX's element types, by their codes in TensorProto.DataType.
#pragma once

#include <frit/tensor.h>

#include <string>

namespace frit::onnx {

struct ElementType {
  int code;
  int bits;
  DType stored;  ///< Has the same bits. Elements of less than a byte are packed in UInt8.
  DType dtype;   ///< What it is computed in. That is wider for the types that Frit lacks, but for uint64.
  bool isSigned;

  /// Whether `dtype` only stands in for it.
  bool isCarried() const;
  int64_t least() const { return isSigned ? -(int64_t{1} << (bits - 1)) : 0; }
  /// For the types of less than 64 bits.
  int64_t greatest() const { return least() + (int64_t{1} << bits) - 1; }
};

/// Fails on one that is not supported.
const ElementType& elementType(int64_t code);
/// ONNX's own name, such as "float".
std::string elementName(int64_t code);

}  // namespace frit::onnx
