// The interpreter: the oracle for fusion and code generation, and the fallback without a compiler.
#pragma once

#include <vector>

#include "expr/program.h"

namespace frit {

/// Evaluates each live stage in turn, one element at a time, with every load checked. `arguments` has a host
/// tensor for each Input stage's position. Returns new contiguous tensors: the outputs, and then the values
/// of the write-backs. It changes no argument.
std::vector<Tensor> interpret(const Program& program, const std::vector<Tensor>& arguments);
/// The same for any stages of the program.
std::vector<Tensor> interpret(const Program& program, const std::vector<StageRef>& wanted,
                              const std::vector<Tensor>& arguments);

/// Gives the elements of a stage that another reads.
using Sources = std::function<const Tensor&(const Stage&)>;
/// One stage that is not an Input. If `baseIsSpare`, an Update overwrites its base.
Tensor evaluateStage(const Stage& stage, const Sources& sources, bool baseIsSpare = false);

}  // namespace frit
