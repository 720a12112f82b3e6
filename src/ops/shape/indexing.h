// Indices that come from tensors.
#pragma once

#include "lower/values/operand.h"

namespace frit {

/// `position`, an integer that is data, as an index. The call fails where it is outside [0, extent).
/// `uses` is how many such indices the op has, since none can address an empty dimension.
Index checkedIndex(const Expr& position, int64_t extent, int64_t uses);

/// Fails unless the operand is a tensor of int64 or int32.
StageRef indexTensor(const Operand& operand);

/// Gives a position in a tensor for each point of a domain.
using Destination = std::function<Indices(const Indices&)>;

/// `base`, with value(d) combined into the element at destination(d) for each d of the domain in turn. Half
/// types are combined in float32 and rounded once.
StageRef combineAt(const StageRef& base, const Shape& domain, const Destination& destination,
                   const ComputeBody& value, Op combine = Op::Add);

}  // namespace frit
