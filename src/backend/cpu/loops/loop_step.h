// Runs a map, a reduction, a scan or a scatter.
#pragma once

#include "backend/cpu/abi.h"
#include "backend/cpu/loops/tuning.h"
#include "backend/cpu/step.h"

namespace frit::cpu {

/// Where a form starts, as a base address of the call and an offset from it.
Slot slotOf(const Schedule& schedule, const Form& form, DType dtype);

class LoopStep : public Step {
 public:
  LoopStep(const FusedKernel& kernel, const Choice& choice, StepContext& context);
  LoopStep(const LoopStep&) = delete;
  LoopStep& operator=(const LoopStep&) = delete;

  void run(char* const* bases) const override;
  /// Runs a corner of a kernel that has two axes and is not split, on this thread, with each slot moved by
  /// its shift in bytes.
  void runPart(char* const* bases, const Shape& shifts, std::array<int64_t, 2> extents) const;

 private:
  struct WalkData {
    Shape extents;
    Shape strides;
  };

  void runTasks(const Params& params, char* const* bases, int64_t begin, int64_t end) const;
  void describeMemory(const FusedKernel& kernel, const Choice& choice, const Schedule& schedule);
  void chooseTiles(const FusedKernel& kernel, const Choice& choice);
  void chooseChunks(const FusedKernel& kernel, const Choice& choice);
  void choosePrefetchDistances(const FusedKernel& kernel, const Tuning& tuning, size_t passCount);

  LoadedKernel function_;
  Params params_{};
  AxisRoles axes_;
  std::vector<Slot> slots_;
  Shape scalars_;
  WalkData planes_;
  WalkData loops_;
  std::vector<std::pair<int64_t, int64_t>> phases_;  ///< The first task of each, and how many it has.
  int64_t scratchBytes_ = 0;
  bool parallel_ = false;
  std::vector<std::string> failures_;
};

}  // namespace frit::cpu
