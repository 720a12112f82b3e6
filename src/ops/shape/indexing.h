// Indices that come from tensors.
#pragma once

#include "lower/operand.h"

namespace frit {

/// `position`, an integer that is data, as an index. The call fails where it is outside [0, extent).
/// `uses` is how many such indices the op has, since none can address an empty dimension.
Index checkedIndex(const Expr& position, int64_t extent, int64_t uses);

}  // namespace frit
