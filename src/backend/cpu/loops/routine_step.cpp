#include "backend/cpu/loops/routine_step.h"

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
/// Bags are often short, and this many repay the start of a task.
constexpr int64_t kBagsInTask = 16;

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
    case Routine::Bag: {
      const int64_t bags =
          kernel.parameters[2 * (kernel.code.size() - 1)].integer();  // The rows of the result.
      return {ceilDivide(bags, kBagsInTask), kBagsInTask};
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

}  // namespace

void addRoutineStep(const FusedKernel& kernel, PlanWriter& writer) {
  std::vector<Slot> slots;
  for (const Instruction& access : kernel.code) {
    const Form& form = kernel.forms[access.slot];
    const auto [base, offset] = writer.place(form, access.dtype);
    slots.push_back({.base = base,
                     .offset = offset,
                     .lane = form.strides.back(),
                     .row = form.strides[kernel.parallelAxes]});
  }
  const Shape extents(kernel.extents.rbegin(), kernel.extents.rend());
  Shape strides;
  for (size_t axis = kernel.parallelAxes; axis-- > 0;) {
    for (const Instruction& access : kernel.code)
      strides.push_back(kernel.forms[access.slot].strides[axis] * elementSize(access.dtype));
  }
  Shape scalars;
  for (const Scalar parameter : kernel.parameters) scalars.push_back(parameter.integer());

  const Routine routine = kernel.routine;
  const DType dtype = kernel.code[0].dtype;
  // No other kernel's key starts with a negative word.
  const Digest key = digestOf(Shape{-1, static_cast<int64_t>(routine), static_cast<int64_t>(dtype)});
  const RoutineTiles tiles = tilesOf(kernel, writer.target);
  const int64_t planes = numel(extents);
  const run::Loops loops{
      .kernel = writer.kernel(key, [=, count = slots.size()] { return printRoutine(routine, dtype, count); }),
      .params = {.planes = {planes}, .tileWidth = tiles.width, .tilesAcross = tiles.count},
      .slots = writer.list(slots),
      .scalars = writer.list(scalars),
      .planeExtents = writer.list(extents),
      .planeStrides = writer.list(strides),
      .scratchAt = writer.scratch(tiles.scratchBytes + kScratchSlack)};
  writer.addStep(run::Step::Loops, loops, {0, planes * tiles.count},
                 planes * scalars[0] * scalars[1] >= kMinParallelRoutine);
}

}  // namespace frit::cpu
