// What lowering needs to know about a block as a whole.
#pragma once

#include <vector>

#include "graph/ir.h"
#include "lower/registry.h"

namespace frit {

/// For each of a graph's `count` values, the position in `block` of the last node that uses it, in the node's
/// own blocks too. It is past the end for an output of `block`, and -1 for a value that it does not use.
std::vector<int> lastUses(const ir::Block& block, size_t count);
/// The values that a block uses and does not define.
std::vector<ir::ValueId> outerValues(const ir::Block& block, size_t count);
/// Whether it has an op that changes a tensor or a list.
bool mutates(const ir::Block& block);

/// Hands a value from outside a loop to its body. Appends the tensors that the body needs for it to
/// `captured`, whose first is the body's operand `first`. The result makes the value again in the body.
Lower captureValue(const Operand& value, std::vector<StageRef>& captured, size_t first);

}  // namespace frit
