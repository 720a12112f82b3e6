// The routines of expr/routine.h, written to be plainly right.
#pragma once

#include <vector>

#include "expr/stage.h"

namespace frit {

/// Fills `result`. All the tensors are contiguous.
void evaluateRoutine(const Stage& stage, const std::vector<Tensor>& operands, const Tensor& result);

}  // namespace frit
