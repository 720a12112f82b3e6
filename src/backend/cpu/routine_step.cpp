#include "backend/cpu/routine_step.h"

#include "backend/cpu/loop_step.h"
#include "backend/cpu/threads.h"
#include "emit/printer.h"
#include "emit/templates.h"

namespace frit::cpu {
namespace {

/// A routine takes longer over this many elements than the other threads take to wake.
constexpr int64_t kMinParallelRoutine = 16384;
/// Covers what RoutineTask::take adds to each of a routine's arrays, and the coordinates of one position.
constexpr int64_t kScratchSlack = 1024;
/// With fewer rows, most lanes of a Fourier transform would be idle and only fill the cache.
constexpr int64_t kMinRowsInLanes = 3;

/// How a routine's work on one plane is cut into tasks, and what each needs.
struct RoutineTiles {
  int64_t count = 1;
  int64_t width = 1;
  int64_t scratchBytes = 0;
};

RoutineTiles tilesOf(const FusedKernel& kernel, const HostTarget& target) {
  const int64_t rows = kernel.parameters[0].integer();
  const int64_t width = kernel.parameters[1].integer();
  const int64_t size = elementSize(kernel.code[0].dtype);
  switch (kernel.routine) {
    case Routine::Order: return {.scratchBytes = 2 * width * (size + elementSize(DType::Int32))};
    case Routine::Compact:
      return {ceilDivide(width, kCompactBlock), kCompactBlock, kCompactBlock * elementSize(DType::Int16)};
    case Routine::Suppress: return {.scratchBytes = rows * width * size};
    case Routine::Fourier: {
      const int64_t lanes = rows < kMinRowsInLanes ? 1 : target.vectorBytes / size;
      return {ceilDivide(rows, lanes), lanes, 4 * width * lanes * size};  // Two arrays of pairs.
    }
  }
  return {};
}

KernelSource printRoutine(Routine routine, DType dtype, size_t slots) {
  KernelSource source{.text = fillTemplate("cpu/routines/kernel.cpp", {{"slots", std::to_string(slots)},
                                                                       {"routine", name(routine)},
                                                                       {"type", elementType(dtype)}})};
  addPrelude("cpu", std::string("routines/") + name(routine) + ".h", source.preludes);
  return source;
}

class RoutineStep : public Step {
 public:
  RoutineStep(const FusedKernel& kernel, StepContext& context)
      : extents_(kernel.extents.rbegin(), kernel.extents.rend()) {
    for (const Instruction& access : kernel.code) {
      const Form& form = kernel.forms[access.slot];
      Slot& slot = slots_.emplace_back(slotOf(context.job.schedule, form, access.dtype));
      slot.row = form.strides[kernel.parallelAxes];
      slot.lane = form.strides.back();
    }
    for (size_t axis = kernel.parallelAxes; axis-- > 0;) {
      for (const Instruction& access : kernel.code)
        strides_.push_back(kernel.forms[access.slot].strides[axis] * elementSize(access.dtype));
    }
    for (const Scalar parameter : kernel.parameters) scalars_.push_back(parameter.integer());
    const RoutineTiles tiles = tilesOf(kernel, context.target);
    params_ = {.slots = slots_.data(),
               .scalars = scalars_.data(),
               .planes = {numel(extents_), extents_.data(), strides_.data()},
               .tileWidth = tiles.width,
               .tilesAcross = tiles.count};
    scratchBytes_ = tiles.scratchBytes + kScratchSlack;
    parallel_ = params_.planes.count * scalars_[0] * scalars_[1] >= kMinParallelRoutine;
    const Routine routine = kernel.routine;
    const DType dtype = kernel.code[0].dtype;
    // No other kernel's key starts with a negative word.
    context.requests.push_back(
        {digestOf(Shape{-1, static_cast<int64_t>(routine), static_cast<int64_t>(dtype)}),
         [=, slots = slots_.size()] { return printRoutine(routine, dtype, slots); }, &function_});
  }

  void run(char* const* bases) const override {
    parallelFor(params_.planes.count * params_.tilesAcross, parallel_, [&](int64_t begin, int64_t end) {
      reinterpret_cast<KernelFunction*>(function_.get())(params_, bases, begin, end,
                                                         threadScratch(scratchBytes_));
    });
  }

 private:
  LoadedKernel function_;
  Params params_{};
  std::vector<Slot> slots_;
  Shape scalars_;
  Shape extents_;
  Shape strides_;
  int64_t scratchBytes_ = 0;
  bool parallel_ = false;
};

}  // namespace

std::unique_ptr<Step> makeRoutineStep(const FusedKernel& kernel, StepContext& context) {
  return std::make_unique<RoutineStep>(kernel, context);
}

}  // namespace frit::cpu
