// Nothing here asks the GPU, so the order of a sum is the same on every model.
#include "backend/cuda/kernels/tuning.h"

#include <algorithm>
#include <bit>

namespace frit::cuda {
namespace {

/// Enough threads to fill a large GPU.
constexpr int64_t kFullGpuThreads = 1 << 17;
/// Bounds the instructions of an unrolled body, and with them registers and compile time.
constexpr int64_t kMaxUnrolledCost = 2400;
constexpr int kMaxTeam = 1024;
constexpr int64_t kMaxHeldBytes = 192;
constexpr int64_t kMaxTileBytes = 40 << 10;

/// Counts get more headroom than offsets, since loops step past their ends.
bool needsWideIndices(const FusedKernel& kernel) {
  if (std::max(kernel.parallelSize(), kernel.reducedSize()) >= 1 << 30) return true;
  return std::ranges::any_of(kernel.forms, [&](const Form& form) {
    int64_t reach = form.buffer < 0 ? std::abs(form.offset) : 0;  // a pointer has its offset already
    for (size_t axis = 0; axis < kernel.extents.size(); ++axis)
      reach += std::abs(form.strides[axis]) * (kernel.extents[axis] - 1);
    return reach > INT32_MAX;
  });
}

/// The elements that the loop would fetch piecemeal if neighbouring threads lay along `axis`.
int64_t scatteredAlong(const FusedKernel& kernel, size_t axis) {
  int64_t count = 0;
  for (const Instruction& instruction : kernel.code) {
    if (!instruction.isAccess() || !instruction.inLoop) continue;
    const Form& form = kernel.forms[instruction.slot];
    if (std::abs(form.strides[axis]) > 1) count += kernel.footprint(form);
  }
  return count;
}

bool prefersRows(const FusedKernel& kernel) {
  if (kernel.parallelAxes == kernel.extents.size()) return false;
  if (kernel.parallelAxes == 0) return true;
  const int64_t rows = scatteredAlong(kernel, kernel.extents.size() - 1);
  const int64_t columns = scatteredAlong(kernel, kernel.parallelAxes - 1);
  return kernel.extents.back() >= 8 && (rows < columns || (rows == columns && rows > 0));
}

/// In a scan or a fold whose steps may be regrouped, the instruction that combines the carry with a term.
ValueNumber findAssociativeStep(const Kernel& code) {
  const auto reduce = std::ranges::find(code, Op::Carry, &Instruction::combine);
  if (reduce == code.end()) return -1;
  const auto [step, carry, unused] = reduce->operands;
  const auto [a, b, c] = code[step].operands;
  const Op op = code[step].op;
  if ((op != Op::Add && op != Op::Mul && op != Op::Min && op != Op::Max) || (a != carry && b != carry))
    return -1;
  const std::vector<ValueNumber> term =
      dependencies(code, {a == carry ? b : a}, std::vector<bool>(code.size()));
  return std::ranges::count(term, carry) == 0 ? step : -1;
}

/// As many as fill 16 bytes of the largest operand that is contiguous along the axis.
int chooseLanes(const FusedKernel& kernel, int axis) {
  std::pair<int64_t, int64_t> largest{0, 16};
  for (const Instruction& instruction : kernel.code) {
    if (instruction.op == Op::Store && !instruction.isPlainAccess()) return 1;
    if (!instruction.isPlainAccess() || kernel.forms[instruction.slot].strides[axis] != 1) continue;
    largest =
        std::max(largest, {kernel.footprint(kernel.forms[instruction.slot]), elementSize(instruction.dtype)});
  }
  int64_t lanes = std::min<int64_t>(16 / largest.second, 8);
  while (lanes > 1 && lanes * costOf(kernel.code) > kMaxUnrolledCost) lanes /= 2;
  return kernel.extents[axis] < lanes ? 1 : static_cast<int>(lanes);
}

Access classify(const FusedKernel& kernel, const Instruction& instruction, const Tuning& tuning,
                const StepContext& context) {
  const Form& form = kernel.forms[instruction.slot];
  if (context.isScalar(form)) return Access::Scalar;
  if (!instruction.isPlainAccess()) return Access::Lanewise;
  if (tuning.lanes == 1 || form.strides[tuning.laneAxis] != 1) return Access::Strided;
  const int64_t size = elementSize(instruction.dtype);
  const int64_t needed = std::min<int64_t>(size * tuning.lanes, 16);
  const auto misaligns = [&](int64_t stride) { return stride * size % needed != 0; };
  // The stride of 1 along the lanes is the one that may.
  return context.alignmentOf(form, instruction.dtype) >= needed &&
                 std::ranges::count_if(form.strides, misaligns) == 1
             ? Access::Packed
             : Access::Strided;
}

void chooseTiles(const FusedKernel& kernel, Tuning& tuning) {
  if (tuning.laneAxis < 1 || kernel.extents[tuning.laneAxis] < kTileRows / 2) return;
  int64_t bytes = 0;
  for (const Instruction& load : kernel.code) {
    if (load.op != Op::Load || tuning.slots[load.slot].access != Access::Strided) continue;
    const Shape& strides = kernel.forms[load.slot].strides;
    const auto axis = static_cast<int>(std::ranges::find(strides, 1) - strides.begin());
    if (axis >= tuning.laneAxis || std::abs(strides[tuning.laneAxis]) <= 1) continue;
    if (kernel.extents[axis] < kTileRows / 2 || (tuning.rowAxis >= 0 && tuning.rowAxis != axis)) continue;
    bytes += kTileItems * tuning.lanes * (kTileRows + 1) * elementSize(load.dtype);
    if (bytes > kMaxTileBytes) break;
    tuning.rowAxis = axis;
    tuning.slots[load.slot].access = Access::Tiled;
  }
  if (tuning.rowAxis < 0) return;
  tuning.counts[tuning.rowAxis] = ceilDivide(tuning.counts[tuning.rowAxis], kTileRows);
  tuning.counts[tuning.laneAxis] = ceilDivide(tuning.counts[tuning.laneAxis], kTileItems);
  tuning.items = numel(tuning.counts);
}

/// Also works out all that follows from the lanes: the counts, how each slot moves, and the tiles.
void setLanes(const FusedKernel& kernel, int lanes, Tuning& tuning, const StepContext& context) {
  tuning.lanes = lanes;
  // A flat map always allows for a ragged end, so that one kernel serves every length.
  const bool isFlat = kernel.extents.size() == 1 && kernel.parallelAxes == 1;
  tuning.ragged = lanes > 1 && (isFlat || kernel.extents[tuning.laneAxis] % lanes != 0);
  tuning.counts = kernel.extents;
  if (lanes > 1) tuning.counts[tuning.laneAxis] = ceilDivide(kernel.extents[tuning.laneAxis], lanes);
  const auto firstReduced = tuning.counts.begin() + static_cast<ptrdiff_t>(kernel.parallelAxes);
  tuning.items = numel({tuning.counts.begin(), firstReduced});
  tuning.steps = tuning.chunkSteps = numel({firstReduced, tuning.counts.end()});
  tuning.slots.resize(kernel.forms.size());
  for (const Instruction& instruction : kernel.code) {
    if (instruction.isAccess())
      tuning.slots[instruction.slot].access = classify(kernel, instruction, tuning, context);
  }
  tuning.rowAxis = -1;
  if (kernel.parallelAxes == kernel.extents.size() && goalsByPass(kernel.code).empty())
    chooseTiles(kernel, tuning);
}

/// Lanes that move one by one spread a warp's access over more cache lines than single elements would. A
/// map that is merely misaligned still gains from them, as they are its only loads under way together.
bool movesMostlyPiecemeal(const FusedKernel& kernel, const Tuning& tuning) {
  int excess = 0;
  for (size_t slot = 0; slot < kernel.forms.size(); ++slot) {
    const Access access = tuning.slots[slot].access;
    const int64_t stride = std::abs(kernel.forms[slot].strides[tuning.laneAxis]);
    if (access == Access::Packed) --excess;
    if (access == Access::Strided && stride > (tuning.alongRows ? 0 : 1)) ++excess;
  }
  return excess > 0 && tuning.rowAxis < 0;
}

/// The most steps that a thread takes at a time, so that their loads are under way together.
int chooseUnrolling(const FusedKernel& kernel, const Tuning& tuning) {
  for (const int steps : {tuning.alongRows && tuning.lanes == 1 ? 8 : 4, 4}) {
    if (steps * tuning.lanes * costOf(kernel.code) <= kMaxUnrolledCost) return steps;
  }
  return 1;
}

void chooseRowTeam(const FusedKernel& kernel, Tuning& tuning) {
  constexpr int kMinTeam = 8;  // its packs fill a cache line
  const auto enough =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(ceilDivide(tuning.steps, tuning.unrolled)));
  const bool rereads = goalsByPass(kernel.code).size() > 1;
  tuning.fits = enough <= (rereads ? kMaxTeam : kBlockThreads);
  // With the largest teams few rows are under way at once, so a later pass finds its row in the cache.
  const bool fillsGpu = tuning.items * kMaxTeam >= kFullGpuThreads;
  tuning.team = tuning.fits           ? std::max(static_cast<int>(enough), kMinTeam)
                : rereads && fillsGpu ? kMaxTeam
                                      : kBlockThreads;
  if (tuning.fits) tuning.unrolled = static_cast<int>(ceilDivide(tuning.steps, tuning.team));

  // A block has a fixed number of registers, so the threads of the largest have few each.
  int64_t room = tuning.team == kMaxTeam ? kMaxHeldBytes * 2 / 3 : kMaxHeldBytes;
  for (const Instruction& load : kernel.code) {
    if (!tuning.fits || !rereads || load.op != Op::Load || !load.inLoop || !load.isPlainAccess()) continue;
    if (kernel.footprint(kernel.forms[load.slot]) <= kernel.reducedSize() && tuning.items > 1) continue;
    room -= tuning.unrolled * tuning.lanes * elementSize(load.dtype);
    tuning.slots[load.slot].held = room >= 0;
  }
}

void chooseColumnTeam(Tuning& tuning) {
  if (tuning.items >= kFullGpuThreads || tuning.steps < 32) return;
  tuning.spacing = tuning.items > 8 || tuning.steps < 1024 ? 32 : 4;
  tuning.team = kBlockThreads / tuning.spacing;
}

void chooseChunks(const FusedKernel& kernel, Tuning& tuning) {
  // Blocks have no order, so one could overwrite a value that another has yet to read.
  if (kernel.inPlace && goalsByPass(kernel.code).size() > 1) return;
  const int64_t round = tuning.team * tuning.unrolled;
  const int64_t chunks = std::min<int64_t>({2 * kFullGpuThreads / (tuning.items * tuning.team),
                                            tuning.steps / (4 * round), 32 * tuning.team, 1024});
  tuning.splits = chunks >= 4 && tuning.team > 1;
  if (tuning.splits) tuning.chunkSteps = roundUp(ceilDivide(tuning.steps, chunks), round);
}

}  // namespace

Tuning tune(const FusedKernel& kernel, const StepContext& context) {
  const bool isSerial = kernel.kind == FusedKernel::Kind::Serial;
  const bool isMap = goalsByPass(kernel.code).empty();
  Tuning tuning{.wideIndices = needsWideIndices(kernel)};
  tuning.alongRows = !isMap && prefersRows(kernel);
  if (isSerial && tuning.alongRows && kernel.reducedSize() >= 32)
    tuning.scanned = findAssociativeStep(kernel.code);
  if (isSerial) tuning.alongRows = tuning.scanned >= 0;

  tuning.laneAxis = static_cast<int>(tuning.alongRows ? kernel.extents.size() : kernel.parallelAxes) - 1;
  setLanes(kernel, tuning.laneAxis < 0 || isSerial ? 1 : chooseLanes(kernel, tuning.laneAxis), tuning,
           context);
  if (tuning.lanes > 1 && movesMostlyPiecemeal(kernel, tuning)) setLanes(kernel, 1, tuning, context);

  if (tuning.scanned >= 0) {
    tuning.team = tuning.steps >= 1024 && tuning.items < kFullGpuThreads / 32 ? kBlockThreads : 32;
  } else if (!isSerial && !isMap) {
    tuning.unrolled = chooseUnrolling(kernel, tuning);
    tuning.alongRows ? chooseRowTeam(kernel, tuning) : chooseColumnTeam(tuning);
    chooseChunks(kernel, tuning);
  }
  return tuning;
}

}  // namespace frit::cuda
