// Types, as TorchScript spells them.
#pragma once

#include "base/dtype.h"
#include "graph/ir.h"
#include "graph/reader.h"

namespace frit::ir {

Type readType(Reader& reader);
/// The type that is spelled `name`, such as "int" or "Tensor[]".
Type namedType(std::string_view name);
/// The complete type of a contiguous CPU tensor.
Type tensorType(DType dtype, const Shape& sizes);

/// Fails unless a weight has the dtype and sizes of `type`.
void checkWeight(const std::string& weight, const Type& type, DType dtype, const Shape& sizes);

/// As "Float" or "Long".
std::string_view torchName(DType dtype);
std::optional<DType> dtypeOfTorchName(std::string_view name);

}  // namespace frit::ir
