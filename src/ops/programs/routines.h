// What the ops on routines share.
#pragma once

#include "lower/registry.h"

namespace frit {

/// Fails unless the graph is for the CPU, which alone has routines other than Order.
void requireRoutines(const Call& call);
/// Int64, with `count` along `dim`: where the first `count` of the sorted keys lie along it.
StageRef orderAlong(const StageRef& keys, int64_t dim, int64_t count, bool descending);
/// The elements of `source` at `positions` along `dim`, which are known to lie inside it.
StageRef pickAlong(const StageRef& source, int64_t dim, const StageRef& positions);
/// The elements in row-major order, as a vector.
StageRef asVector(const StageRef& tensor);
/// The running sums of a vector, in Int64.
StageRef runningTotals(const StageRef& counts);

}  // namespace frit
