// Constants and other attributes, to and from text. `type` is the declared type of a constant.
#pragma once

#include "graph/ir.h"
#include "graph/reader.h"

namespace frit::ir {

/// How PyTorch prints a tensor that is too large to show.
constexpr std::string_view kElidedTensor = "<Tensor>";

Literal readLiteral(Reader& reader, const Type& type);
std::string printLiteral(const Literal& literal, const Type& type);

/// Reads `{2.5}` or `1 2 [ CPUFloatType{2} ]`.
Tensor readTensor(Reader& reader, const Type& type);
/// Prints every digit of every element of a contiguous tensor.
std::string printTensor(const Tensor& tensor, const Type& type);

}  // namespace frit::ir
