// Runs a loop. Its body is a fusion of its own, with a plan for each set of sizes that its steps see.
#pragma once

#include "runtime/fusion.h"

namespace frit {

class LoopPlan {
 public:
  /// Plans the first step: with `compiles` to be run, and with `job` to be shown.
  LoopPlan(const AnnotatedGraph& outer, Loop loop, std::vector<CutOperand> operands, BackendJob* job,
           bool compiles);

  /// Whether the lowering knew the sizes of the results.
  bool knowsResults() const { return !loop_.results.empty() || loop_.carried + loop_.joined == 0; }
  /// Takes the operands of its cut. The results are contiguous, and nothing writes to them.
  std::vector<Tensor> run(const std::vector<Tensor>& operands, CallMemory& memory) const;

 private:
  class Run;

  /// Whether the body has this operand of the cut as a constant, which it can pack once, and not as an input.
  bool isBound(size_t operand) const;
  /// The body's inputs for the first slice, given the operands of the cut.
  std::vector<Tensor> inputsOf(const std::vector<Tensor>& operands) const;

  Loop loop_;
  std::vector<CutOperand> operands_;
  std::unique_ptr<Fusion> body_;
};

}  // namespace frit
