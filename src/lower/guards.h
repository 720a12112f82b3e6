// Holds a call of an exported graph to what the export assumed, and says which size is to blame.
#pragma once

#include <functional>
#include <vector>

#include "expr/program.h"
#include "graph/ir.h"
#include "lower/values/operand.h"

namespace frit {

using LowerCall = std::function<Program(const std::vector<Operand>& arguments)>;

/// `lower(arguments)`, after checking the inputs whose types have a role. An export reads all sizes from its
/// tensors, so a size that does not suit it shows only as a guard or an op that fails somewhere. That failure
/// is traced back to an input by trying sizes between the call's and the example's.
Program lowerGuarded(const ir::Graph& graph, const std::vector<Operand>& arguments, const LowerCall& lower);

}  // namespace frit
