// Lowers a whole graph to stages.
#pragma once

#include <vector>

#include "expr/program.h"
#include "graph/ir.h"
#include "lower/cuts.h"

namespace frit {

/// Runs the graph on stages instead of data. `arguments` has an entry for each unbound input: an Input
/// stage whose `argument` is its position, or a Number. A `float` Number's `runtime` loads from an Input
/// stage of rank 0. Tuples and lists among the results are flattened, and numbers become tensors of rank 0.
/// Without `cuts`, a graph fails if it would be cut or is random.
Program lowerGraph(const ir::Graph& graph, std::vector<Operand> arguments, Device::Kind device,
                   Cuts* cuts = nullptr);

}  // namespace frit
