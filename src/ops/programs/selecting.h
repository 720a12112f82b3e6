// Masks as indices.
#pragma once

#include "lower/registry.h"

namespace frit {

/// The indices of aten::index or aten::index_put into a tensor of `shape`, with each mask replaced by the
/// coordinates of its true elements. A mask cuts the plan.
Operand::List withoutMasks(const Call& call, const Shape& shape, const Operand::List& indices);

}  // namespace frit
