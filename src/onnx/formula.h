// The notation in which the table says what an ONNX op is, and the patterns say what to look for.
//
//   add($0, mul($1, alpha=1.))   A call. `add` is aten::add, and `Gather` is onnx::Gather.
//   $0  $*                       An input of the node, None if it is left out; the list of them all.
//   axis  axis=0  axis?          An attribute that is required; has a default; is None by default.
//   1  0.5  'text'  None  True   Constants.
//   [a, b]                       A list.
//
// In a pattern, a name stands for any value, `&name` for a constant, and `@name` for a constant of rank 0.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/ir.h"

namespace frit::onnx {

struct Formula {
  enum class Kind : uint8_t { Constant, Input, Inputs, Name, Call, List };

  Kind kind = Kind::Constant;
  std::string name;  ///< Name and Call.
  ir::Literal constant;
  size_t position = 0;         ///< Input.
  std::vector<Formula> parts;  ///< The operands of a Call, the items of a List, or the default of a Name.
};

Formula parseFormula(std::string_view text);

}  // namespace frit::onnx
