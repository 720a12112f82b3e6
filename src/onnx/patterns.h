// Finds the ops that an exporter wrote out in parts, so that they get the kernels of the whole op.
#pragma once

#include "onnx/writer.h"

namespace frit::onnx {

/// Writes a call, or else the whole op of which it is the last part. The other parts stay for any other
/// reader that they have.
ValueId callOrWhole(Writer& writer, const std::string& op, Values operands);

}  // namespace frit::onnx
