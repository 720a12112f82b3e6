#include "backend/cpu/loops/loop_step.h"

#include <algorithm>
#include <bit>

#include "backend/cpu/loops/printer.h"
#include "backend/cpu/loops/short_lines.h"
#include "backend/cpu/loops/unfused.h"

namespace frit::cpu {
namespace {

/// A tile's elements of a few operands fit the first-level cache together.
constexpr int64_t kTileElements = 4096;
/// Tiles and chunks are cut at multiples of this many elements, which is whole cache lines of any dtype.
constexpr int64_t kCut = 64;
/// The widths of a map's tile: one that is transposed is nearly square, and values that all its rows share
/// should stay in the cache. Both kinds need at least `kReusingRows` to repay that.
constexpr int64_t kTransposedWidth = 256;
constexpr int64_t kSharedWidth = 1024;
constexpr int64_t kReusingRows = 64;
/// The rows of a tile, if an operand that is the same in all of them must be transposed.
constexpr int64_t kSharingRows = 16;
/// A column reduction's totals stay in the first-level cache up to this width, or half of it beside a
/// transposed block. It takes at most `kBlockSteps` before it adds to them, which bounds the rounding error,
/// and at least `kStreamedSteps`, which is about as many streams as the hardware prefetches.
constexpr int64_t kColumnWidth = 1024;
constexpr int64_t kBlockSteps = 128;
constexpr int64_t kStreamedSteps = 8;
/// A kernel with fewer elements finds its operands in the cache.
constexpr int64_t kMinStreamedElements = 1 << 17;
/// Vector instructions that take about as long as waking the other threads several times over.
constexpr int64_t kMinParallelWork = 16384;
/// Where they are awake anyway, far fewer repay a barrier, and each thread keeps its rows in its own cache.
constexpr int64_t kMinSharedWork = 2048;
/// Outputs this large would not be in the cache for their reader anyway.
constexpr int64_t kMinStreamedBytes = 8 << 20;
/// What memory delivers to one core while a request is under way.
constexpr int64_t kPrefetchBytes = 2048;
/// Enough chunks for the cores of most machines, each long enough to repay a task.
constexpr int64_t kMaxChunks = 64;
constexpr int64_t kChunkElements = 1 << 15;

/// Streaming pays only where whole cache lines are written, and nothing reads them soon.
bool shouldStream(const FusedKernel& kernel, const AxisRoles& axes) {
  int64_t bytes = 0;
  for (const Instruction& store : kernel.code) {
    if (store.op != Op::Store || strideAlong(kernel.forms[store.slot], axes.lane) != 1) continue;
    const Form& form = kernel.forms[store.slot];
    const auto isWholeLines = [&](int64_t elements) {
      return elements == 1 || elements * elementSize(store.dtype) % 64 == 0;
    };
    if (store.operands[0] >= 0 || !std::ranges::all_of(form.strides, isWholeLines)) return false;
    bytes += kernel.footprint(form) * elementSize(store.dtype);
  }
  return bytes >= kMinStreamedBytes && !kernel.inPlace && streamingPays();
}

class LoopDescriber {
 public:
  LoopDescriber(const FusedKernel& kernel, const Choice& choice, PlanWriter& writer)
      : passes(planPasses(kernel.code, choice.tuning)),
        kernel_(kernel),
        tuning_(choice.tuning),
        axes_(choice.axes),
        writer_(writer),
        transposes_(std::ranges::count(tuning_.slots, Lanes::Transposed, &SlotTuning::lanes) > 0) {
    describeMemory();
    chooseTiles();
    chooseChunks();
    choosePrefetchDistances(passes.goals.size());
    reserveMemory();
    loops.slots = writer.list(slots_);
    loops.firstFailure = writer.failures(kernel.failures);
    if (choice.isUnfused) {
      describeUnfused(kernel, loops, writer);
      return;
    }
    loops.kernel =
        writer.kernel(keyOf(kernel.code, tuning_), [code = kernel.code, tuning = tuning_, &job = writer.job] {
          return printKernel(code, tuning, job.origins);
        });
  }

  const Passes passes;
  run::Loops loops;

 private:
  void describeMemory() {
    slots_.resize(std::max<size_t>(kernel_.forms.size(), 1));
    Shape scalars(kernel_.parameters.size());
    Shape sizes(slots_.size(), 1);
    for (const Instruction& instruction : kernel_.code) {
      if (instruction.op == Op::Parameter)
        scalars[instruction.slot] = passedBits(kernel_.parameters[instruction.slot], instruction.dtype);
      if (!instruction.hasForm()) continue;
      const Form& form = kernel_.forms[instruction.slot];
      const auto [base, offset] = writer_.place(form, instruction.dtype);
      slots_[instruction.slot] = {base, offset, strideAlong(form, axes_.lane), strideAlong(form, axes_.row),
                                  strideAlong(form, axes_.step)};
      if (instruction.isAccess()) sizes[instruction.slot] = elementSize(instruction.dtype);
    }
    Shape planeExtents, planeStrides, loopExtents;
    for (int axis = static_cast<int>(kernel_.extents.size()); axis-- > 0;) {
      if (axis == axes_.lane || axis == axes_.row || axis == axes_.step) continue;
      const bool isParallel = axis < static_cast<int>(kernel_.parallelAxes);
      (isParallel ? planeExtents : loopExtents).push_back(kernel_.extents[axis]);
      for (size_t slot = 0; slot < kernel_.forms.size(); ++slot)
        (isParallel ? planeStrides : loopStrides_).push_back(kernel_.forms[slot].strides[axis] * sizes[slot]);
    }
    const int64_t steps = extentAlong(kernel_, axes_.step);
    loops = {.params = {.planes = {numel(planeExtents)},
                        .rows = extentAlong(kernel_, axes_.row),
                        .width = tuning_.alongRows ? 1 : extentAlong(kernel_, axes_.lane),
                        .loops = {numel(loopExtents)},
                        .steps = steps,
                        .blockLoops = std::max<int64_t>(
                            kBlockVectors / kMaxCopies / ceilDivide(steps, tuning_.lanes), 1),
                        .streams = shouldStream(kernel_, axes_)},
             .scalars = writer_.list(scalars),
             .planeExtents = writer_.list(planeExtents),
             .planeStrides = writer_.list(planeStrides),
             .loopExtents = writer_.list(loopExtents),
             .loopStrides = writer_.list(loopStrides_)};
  }

  void chooseTiles() {
    const std::vector<SlotTuning>& slots = tuning_.slots;
    const bool sharesColumns = std::ranges::any_of(slots, &SlotTuning::sameInAllRows);
    const int64_t length = kernel_.reducedSize(), size = numel(kernel_.extents);
    int64_t width = transposes_ ? kTransposedWidth : sharesColumns ? kSharedWidth : kTileElements;
    if (length > 1 && transposes_) {
      params_.blockSteps = evenPiece(length, kBlockSteps, kTransposedSide);
      width = std::clamp(kTileElements / length, kCut, kColumnWidth / 2);
    } else if (length > 1) {
      // Operands that stream from memory want long rows, and few of them at a time. Others want many tasks.
      const bool streams = std::ranges::any_of(
          kernel_.forms, [&](const Form& form) { return kernel_.footprint(form) * 2 > size; });
      width = streams && size > kMinStreamedElements
                  ? kColumnWidth
                  : std::clamp(kMaxCopies * kTileElements / length, kCut, kColumnWidth);
      params_.blockSteps =
          streams ? std::clamp(kTileElements / params_.width, kStreamedSteps, kBlockSteps) : kBlockSteps;
    }
    params_.tileWidth = evenPiece(params_.width, width, kCut);
    const int64_t rowSize = std::min(params_.width, params_.tileWidth) * length;
    const bool transposesRows = transposes_ && length == 1;
    int64_t rows = std::max<int64_t>(kTileElements / rowSize, 1);
    if (transposesRows || sharesColumns) rows = std::max(kTransposedSide * rows, kReusingRows);
    const int64_t sharing = std::min(kSharingRows, params_.rows / 4);  // Four threads still get tasks.
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      if (slots[slot].lanes == Lanes::Transposed && slots_[slot].row == 0) rows = std::max(rows, sharing);
    }
    params_.tileRows = evenPiece(params_.rows, rows, transposesRows ? 2 * kTransposedSide : 1);
    params_.tilesDown = ceilDivide(params_.rows, params_.tileRows);
    params_.tilesAcross = ceilDivide(params_.width, params_.tileWidth);
  }

  // The chunks follow from the sizes alone, so results are the same for any number of threads.
  void chooseChunks() {
    params_.chunks = 1;
    params_.chunkLoops = params_.loops.count;
    params_.chunkSteps = params_.steps;
    if (!tuning_.splits) return;
    const int64_t wanted =
        std::min({kMaxChunks, numel(kernel_.extents) / kChunkElements, kernel_.reducedSize() / kCut});
    if (params_.loops.count >= wanted) {
      params_.chunkLoops = ceilDivide(params_.loops.count, wanted);
      params_.chunks = ceilDivide(params_.loops.count, params_.chunkLoops);
    } else {
      params_.chunkSteps = roundUp(ceilDivide(params_.steps, wanted), kCut);
      params_.chunks = ceilDivide(params_.steps, params_.chunkSteps);
    }
  }

  void choosePrefetchDistances(size_t passCount) {
    for (const Instruction& access : kernel_.code) {
      if (!access.isAccess() || !tuning_.slots[access.slot].prefetched) continue;
      Slot& slot = slots_[access.slot];
      const int64_t wanted = kPrefetchBytes / elementSize(access.dtype);
      // How far a kernel reads on before it jumps, and how far it then jumps.
      const int64_t run =
          slot.lane * (tuning_.alongRows ? params_.steps : std::min(params_.width, params_.tileWidth));
      int64_t jump = params_.tileRows > 1 || tuning_.alongRows ? slot.row : 0;
      if (tuning_.alongRows && tuning_.nested) jump = loopStrides_[access.slot] / elementSize(access.dtype);
      if (tuning_.slots[access.slot].lanes == Lanes::Transposed) {
        slot.ahead = run;
      } else if (!tuning_.alongRows && axes_.step >= 0) {
        slot.ahead =
            params_.steps > params_.blockSteps ? params_.blockSteps * slot.step : std::min(run, wanted);
      } else {
        const bool jumps = jump != 0 && (run <= 2 * wanted || (tuning_.keeps && passCount > 1));
        slot.ahead = jumps ? jump * ceilDivide(wanted, run) : wanted;
        // A short row may end on the line after the one that it starts on, and that is the new one.
        if (jumps && run <= tuning_.lanes) slot.ahead += run - 1;
      }
    }
  }

  void reserveMemory() {
    const int64_t vectorBytes = writer_.target.vectorBytes;
    const int64_t held =
        tuning_.alongRows
            ? (tuning_.keeps ? params_.steps : 0)
            : params_.tileWidth * (transposes_ ? std::max(params_.tileRows, params_.blockSteps) : 1);
    // A column's total is two values. A transposed or scalar element may have any dtype.
    const int64_t each = transposes_ || tuning_.lanes == 1 ? sizeof(double) : vectorBytes / tuning_.lanes;
    const int64_t values = tuning_.lanes > 1 && (tuning_.alongRows || transposes_) ? 1 : 2;
    params_.arrayBytes =
        roundUp(held, kCut) * each * values + 64;  // The odd line keeps them in different cache sets.
    loops.scratchAt = writer_.scratch(passes.scratchArrays * params_.arrayBytes);
    if (!tuning_.splits) return;
    const int64_t cells = params_.planes.count * params_.rows * ceilDivide(params_.width, tuning_.lanes);
    params_.sharedOffset = writer_.temporary(cells * passes.reductions * params_.chunks * vectorBytes).offset;
  }

  const FusedKernel& kernel_;
  const Tuning& tuning_;
  AxisRoles axes_;
  PlanWriter& writer_;
  bool transposes_;
  Params& params_ = loops.params;
  std::vector<Slot> slots_;
  Shape loopStrides_;
};

}  // namespace

int64_t passedBits(Scalar value, DType dtype) {
  const bool isSingle = computeType(dtype) == DType::Float32;
  return isSingle ? std::bit_cast<int32_t>(static_cast<float>(value.real())) : value.bits;
}

Choice chooseTuning(const FusedKernel& kernel, const PlanWriter& writer, int64_t wholeSize) {
  Choice choice = tune(kernel, writer.target, wholeSize);
  if (writer.adapt) writer.adapt(kernel, choice);
  return choice;
}

run::Loops describeLoops(const FusedKernel& kernel, const Choice& choice, PlanWriter& writer) {
  return LoopDescriber(kernel, choice, writer).loops;
}

void addLoopSteps(const FusedKernel& kernel, PlanWriter& writer) {
  if (const std::optional<FusedKernel> joined = joinShortLines(kernel, writer))
    return addLoopSteps(*joined, writer);
  const Choice choice = chooseTuning(kernel, writer);
  const LoopDescriber described(kernel, choice, writer);
  const Params& params = described.loops.params;
  const Passes& passes = described.passes;
  const bool parallel = numel(kernel.extents) / choice.tuning.lanes * costOf(kernel.code) >=
                        (writer.hasTeam ? kMinSharedWork : kMinParallelWork);
  const int64_t tiles = params.planes.count * params.tilesDown * params.tilesAcross,
                tasks = tiles * params.chunks;
  const int64_t phases = choice.tuning.splits ? passes.reducingPasses : 0;
  const int64_t last = std::ssize(passes.goals) > passes.reducingPasses ? tasks : tiles;
  for (int64_t phase = 0; phase <= phases; ++phase) {
    const int64_t count = phase < phases ? tasks : last;
    writer.addStep(run::Step::Loops, described.loops, {phase * tasks, phase * tasks + count},
                   parallel && count > 1);
  }
}

}  // namespace frit::cpu
