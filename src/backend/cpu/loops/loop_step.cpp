#include "backend/cpu/loops/loop_step.h"

#include <algorithm>

#include "backend/cpu/loops/printer.h"
#include "backend/cpu/threads.h"
#include "base/error.h"

namespace frit::cpu {
namespace {

constexpr int64_t kTileElements = 4096;
/// Vector instructions that take about as long as waking the other threads several times over.
constexpr int64_t kMinParallelWork = 16384;
/// Outputs this large would not be in the cache for their reader anyway.
constexpr int64_t kMinStreamedBytes = 8 << 20;
constexpr int64_t kPrefetchBytes = 2048;
constexpr int64_t kMaxChunks = 64;
/// The rows of a tile, if an operand that is the same in all of them must be transposed.
constexpr int64_t kSharingRows = 16;

/// The servers of Intel's Skylake family take longer for a streaming store than for one that was prefetched.
bool streamingPays() {
#ifdef __x86_64__
  return !__builtin_cpu_is("skylake-avx512") && !__builtin_cpu_is("cascadelake");
#else
  return false;
#endif
}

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

}  // namespace

Slot slotOf(const Schedule& schedule, const Form& form, DType dtype) {
  if (form.buffer < 0) return {.base = 0, .offset = form.offset};
  const Buffer& buffer = schedule.buffers[form.buffer];
  const int64_t offset = form.offset * elementSize(dtype);
  if (buffer.tensor) return {.base = 0, .offset = reinterpret_cast<intptr_t>(buffer.tensor->data()) + offset};
  if (buffer.kind == Buffer::Kind::Workspace)
    return {.base = kWorkspaceBase, .offset = buffer.offset + offset};
  if (buffer.kind == Buffer::Kind::Band) return {.base = kFirstBandBase + buffer.band, .offset = offset};
  return {.base = kFirstArgumentBase + buffer.argument, .offset = offset};
}

LoopStep::LoopStep(const FusedKernel& kernel, const Choice& choice, StepContext& context)
    : axes_(choice.axes) {
  const BackendJob& job = context.job;
  const Tuning& tuning = choice.tuning;
  describeMemory(kernel, choice, job.schedule);
  chooseTiles(kernel, choice);
  chooseChunks(kernel, choice);

  const Passes passes = planPasses(kernel.code, tuning);
  choosePrefetchDistances(kernel, tuning, passes.goals.size());
  const bool transposes = std::ranges::count(tuning.slots, Lanes::Transposed, &SlotTuning::lanes) > 0;
  const int64_t held =
      tuning.alongRows
          ? (tuning.keeps ? params_.steps : 0)
          : params_.tileWidth * (transposes ? std::max(params_.tileRows, params_.blockSteps) : 1);
  // A total is two vectors. The odd line keeps the arrays in different cache sets.
  params_.arrayBytes = roundUp(held, 64) * (transposes ? 8 : context.target.vectorBytes / tuning.lanes) *
                           (tuning.alongRows || transposes ? 1 : 2) +
                       64;
  if (tuning.lanes == 1) params_.arrayBytes = roundUp(held, 64) * 16 + 64;
  scratchBytes_ = passes.scratchArrays * params_.arrayBytes;

  const int64_t tiles = params_.planes.count * params_.tilesDown * params_.tilesAcross;
  const int64_t tasks = tiles * params_.chunks;
  for (int pass = 0; tuning.splits && pass < passes.reducingPasses; ++pass)
    phases_.emplace_back(pass * tasks, tasks);
  const bool endsWithLoop = static_cast<int>(passes.goals.size()) > passes.reducingPasses;
  phases_.emplace_back(static_cast<int64_t>(phases_.size()) * tasks, endsWithLoop ? tasks : tiles);
  if (tuning.splits) {
    const int64_t cells = params_.planes.count * params_.rows * ceilDivide(params_.width, tuning.lanes);
    params_.sharedOffset = job.schedule.workspaceBytes;
    context.extraWorkspaceBytes = std::max(
        context.extraWorkspaceBytes, cells * passes.reductions * params_.chunks * context.target.vectorBytes);
  }

  parallel_ = numel(kernel.extents) / tuning.lanes * costOf(kernel.code) >= kMinParallelWork;
  for (const Failure& failure : kernel.failures) failures_.push_back(job.describe(failure));
  context.requests.push_back(
      {keyOf(kernel.code, tuning),
       [code = kernel.code, tuning, &job] { return printKernel(code, tuning, job.origins); }, &function_});
}

void LoopStep::describeMemory(const FusedKernel& kernel, const Choice& choice, const Schedule& schedule) {
  const AxisRoles& axes = choice.axes;
  slots_.resize(std::max<size_t>(kernel.forms.size(), 1));
  scalars_.resize(kernel.parameters.size());
  Shape sizes(slots_.size(), 1);
  for (const Instruction& instruction : kernel.code) {
    if (instruction.op == Op::Parameter) {
      const Scalar value = kernel.parameters[instruction.slot];
      const bool isSingle = computeType(instruction.dtype) == DType::Float32;
      scalars_[instruction.slot] =
          isSingle ? std::bit_cast<int32_t>(static_cast<float>(value.real())) : value.bits;
    }
    if (!instruction.hasForm()) continue;
    const Form& form = kernel.forms[instruction.slot];
    Slot& slot = slots_[instruction.slot] = slotOf(schedule, form, instruction.dtype);
    slot.lane = strideAlong(form, axes.lane);
    slot.row = strideAlong(form, axes.row);
    slot.step = strideAlong(form, axes.step);
    if (instruction.isAccess()) sizes[instruction.slot] = elementSize(instruction.dtype);
  }
  for (int axis = static_cast<int>(kernel.extents.size()); axis-- > 0;) {
    if (axis == axes.lane || axis == axes.row || axis == axes.step) continue;
    WalkData& walk = axis < static_cast<int>(kernel.parallelAxes) ? planes_ : loops_;
    walk.extents.push_back(kernel.extents[axis]);
    for (size_t slot = 0; slot < kernel.forms.size(); ++slot)
      walk.strides.push_back(kernel.forms[slot].strides[axis] * sizes[slot]);
  }
  const auto walkOf = [](const WalkData& walk) {
    return Walk{numel(walk.extents), walk.extents.data(), walk.strides.data()};
  };
  params_ = {.slots = slots_.data(),
             .scalars = scalars_.data(),
             .planes = walkOf(planes_),
             .rows = extentAlong(kernel, axes.row),
             .width = choice.tuning.alongRows ? 1 : extentAlong(kernel, axes.lane),
             .loops = walkOf(loops_),
             .steps = extentAlong(kernel, axes.step),
             .blockLoops = std::max<int64_t>(
                 kBlockVectors / 4 / ceilDivide(extentAlong(kernel, axes.step), choice.tuning.lanes), 1),
             .streams = shouldStream(kernel, axes)};
}

void LoopStep::chooseTiles(const FusedKernel& kernel, const Choice& choice) {
  const std::vector<SlotTuning>& slots = choice.tuning.slots;
  const bool transposes = std::ranges::count(slots, Lanes::Transposed, &SlotTuning::lanes) > 0;
  const bool sharesColumns = std::ranges::any_of(slots, &SlotTuning::sameInAllRows);
  const int64_t length = kernel.reducedSize();
  int64_t width = transposes ? 256 : sharesColumns ? 1024 : kTileElements;
  if (length > 1 && transposes) {
    params_.blockSteps = evenPiece(length, 128, 4);
    width = std::clamp<int64_t>(kTileElements / length, 64, 512);
  } else if (length > 1) {
    // Operands that stream from memory want long rows, and few of them at a time. Others want many tasks.
    const bool streams = std::ranges::any_of(
        kernel.forms, [&](const Form& form) { return kernel.footprint(form) * 2 > numel(kernel.extents); });
    width = streams && numel(kernel.extents) > 1 << 17
                ? 1024
                : std::clamp<int64_t>(kTileElements * 4 / length, 64, 1024);
    params_.blockSteps = streams ? std::clamp<int64_t>(kTileElements / params_.width, 8, 128) : 128;
  }
  params_.tileWidth = evenPiece(params_.width, width, 64);
  const int64_t rowSize = std::min(params_.width, params_.tileWidth) * length;
  const bool transposesRows = transposes && length == 1;
  int64_t rows = std::max<int64_t>(kTileElements / rowSize, 1);
  if (transposesRows || sharesColumns) rows = std::max<int64_t>(4 * rows, 64);
  const int64_t sharing = std::min(kSharingRows, params_.rows / 4);  // Several threads still get tasks.
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    if (slots[slot].lanes == Lanes::Transposed && slots_[slot].row == 0) rows = std::max(rows, sharing);
  }
  params_.tileRows = evenPiece(params_.rows, rows, transposesRows ? 8 : 1);
  params_.tilesDown = ceilDivide(params_.rows, params_.tileRows);
  params_.tilesAcross = ceilDivide(params_.width, params_.tileWidth);
}

// The chunks follow from the sizes alone, so results are the same for any number of threads.
void LoopStep::chooseChunks(const FusedKernel& kernel, const Choice& choice) {
  params_.chunks = 1;
  params_.chunkLoops = params_.loops.count;
  params_.chunkSteps = params_.steps;
  if (!choice.tuning.splits) return;
  const int64_t wanted = std::min({kMaxChunks, numel(kernel.extents) >> 15, kernel.reducedSize() / 64});
  if (params_.loops.count >= wanted) {
    params_.chunkLoops = ceilDivide(params_.loops.count, wanted);
    params_.chunks = ceilDivide(params_.loops.count, params_.chunkLoops);
  } else {
    params_.chunkSteps = roundUp(ceilDivide(params_.steps, wanted), 64);
    params_.chunks = ceilDivide(params_.steps, params_.chunkSteps);
  }
}

void LoopStep::choosePrefetchDistances(const FusedKernel& kernel, const Tuning& tuning, size_t passCount) {
  for (const Instruction& access : kernel.code) {
    if (!access.isAccess() || !tuning.slots[access.slot].prefetched) continue;
    Slot& slot = slots_[access.slot];
    const int64_t wanted = kPrefetchBytes / elementSize(access.dtype);
    // How far a kernel reads on before it jumps, and how far it then jumps.
    const int64_t run =
        slot.lane * (tuning.alongRows ? params_.steps : std::min(params_.width, params_.tileWidth));
    int64_t jump = params_.tileRows > 1 || tuning.alongRows ? slot.row : 0;
    if (tuning.alongRows && tuning.nested) jump = loops_.strides[access.slot] / elementSize(access.dtype);
    if (tuning.slots[access.slot].lanes == Lanes::Transposed) {
      slot.ahead = run;
    } else if (!tuning.alongRows && axes_.step >= 0) {
      slot.ahead =
          params_.steps > params_.blockSteps ? params_.blockSteps * slot.step : std::min(run, wanted);
    } else {
      const bool jumps = jump != 0 && (run <= 2 * wanted || (tuning.keeps && passCount > 1));
      slot.ahead = jumps ? jump * ceilDivide(wanted, run) : wanted;
      // A short row may end on the line after the one that it starts on, and that is the new one.
      if (jumps && run <= tuning.lanes) slot.ahead += run - 1;
    }
  }
}

void LoopStep::runTasks(const Params& params, char* const* bases, int64_t begin, int64_t end) const {
  char* const scratch = scratchBytes_ > 0 ? threadScratch(scratchBytes_) : nullptr;
  if (const int failure =
          reinterpret_cast<KernelFunction*>(function_.get())(params, bases, begin, end, scratch))
    throw Error(failures_[failure - 1]);
}

void LoopStep::run(char* const* bases) const {
  for (const auto& phase : phases_) {
    parallelFor(phase.second, parallel_, [&](int64_t begin, int64_t end) {
      runTasks(params_, bases, phase.first + begin, phase.first + end);
    });
  }
}

void LoopStep::runPart(char* const* bases, const Shape& shifts, std::array<int64_t, 2> extents) const {
  thread_local std::vector<Slot> threadSlots;
  std::vector<Slot>& slots = threadSlots = slots_;
  for (size_t slot = 0; slot < shifts.size(); ++slot) slots[slot].offset += shifts[slot];
  Params part = params_;
  part.slots = slots.data();
  if (axes_.row >= 0) part.rows = extents.at(axes_.row);
  if (axes_.lane != axes_.step) part.width = extents.at(axes_.lane);
  if (axes_.step >= 0) part.steps = extents.at(axes_.step);
  part.tilesDown = ceilDivide(part.rows, part.tileRows);
  part.tilesAcross = ceilDivide(part.width, part.tileWidth);
  runTasks(part, bases, 0, part.tilesDown * part.tilesAcross);
}

}  // namespace frit::cpu
