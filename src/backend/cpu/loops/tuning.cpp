#include "backend/cpu/loops/tuning.h"

#include <algorithm>

#include "backend/cpu/abi.h"

namespace frit::cpu {
namespace {

/// Below this many elements, a kernel that serves only some strides is not worth compiling.
constexpr int64_t kMinSpecialisedSize = 4096;
/// The longest row whose intermediate values stay in the second-level cache.
constexpr int64_t kMaxKeptRow = 65536;
/// A plain sum of this many elements loses too little to be worth compensating.
constexpr int64_t kMaxShortColumn = 32;
/// A kernel that reads and writes this much does not find it in the second-level caches.
constexpr int64_t kMinLargeBytes = 4 << 20;
/// The instructions that it takes to add up a vector's lanes, and to start a pass over a row.
constexpr int kLaneSumCost = 12;
constexpr int kPassCost = 20;
/// Bodies that cost more have enough work of their own to hide latency with two copies, or with one.
constexpr int64_t kMaxCostOfFourCopies = 48;
constexpr int64_t kMaxCostOfTwoCopies = 160;
/// A reduction is split if it has too few tasks, of this many columns each, for the cores of most machines,
constexpr int64_t kMinTasks = 16;
constexpr int64_t kTaskColumns = 512;
/// and is long enough to repay a second step: in all, and along its rows or its columns.
constexpr int64_t kMinSplitSize = 1 << 17;
constexpr int64_t kMinSplitRow = 1 << 16;
constexpr int64_t kMinSplitColumn = 1 << 7;
/// With fewer rows or lanes, a tile repays neither a transposition nor values that its rows share.
constexpr int64_t kMinTileRows = 8;
constexpr int64_t kMinTileLanes = 16;
/// A transposed block of longer rows does not lie together in memory.
constexpr int64_t kMaxDenseRow = 1024;
/// With a wider stride, the offsets of a gather's lanes could overflow 32 bits.
constexpr int64_t kMaxGatherStride = 1 << 24;

/// Whether an access of a column pass is contiguous along the steps, so that blocks of it can be transposed.
bool transposesSteps(const FusedKernel& kernel, const Instruction& access, int laneAxis) {
  const size_t step = kernel.parallelAxes;
  return access.isPlainAccess() && access.inLoop && kernel.extents.size() == step + 1 &&
         laneAxis < static_cast<int>(step) && kernel.forms[access.slot].strides[step] == 1 &&
         kernel.extents[step] * elementSize(access.dtype) >= 16 && kernel.extents[laneAxis] >= kMinTileLanes;
}

/// The instructions for one vector of an access, with the lanes along `axis`.
int accessCost(const FusedKernel& kernel, const Instruction& access, int axis, int lanes) {
  const int64_t stride = std::abs(kernel.forms[access.slot].strides[axis]);
  if (stride <= kTinyExtent) return std::max(2 * static_cast<int>(stride) - 1, 1);
  if (transposesSteps(kernel, access, axis)) return access.op == Op::Load ? lanes : lanes * 3 / 2;
  return 3 * lanes;
}

/// The estimated instructions of a reduction, for each element, with the lanes along `axis`.
double costAlong(const FusedKernel& kernel, int axis, int lanes) {
  const int64_t extent = kernel.extents[axis];
  const bool isReduced = axis >= static_cast<int>(kernel.parallelAxes);
  double body = 0;
  double perResult = 0;
  for (const Instruction& instruction : kernel.code) {
    const int cost = std::max(facts(instruction.op).cost, 1);
    if (instruction.inLoop)
      body += instruction.isAccess() ? accessCost(kernel, instruction, axis, lanes) : cost;
    if (!instruction.inLoop) perResult += instruction.op == Op::Reduce ? kLaneSumCost : cost;
  }
  const double perVectors =
      body * static_cast<double>(ceilDivide(extent, lanes)) / static_cast<double>(extent);
  if (!isReduced) return perVectors;
  const double perRow = kPassCost * (std::ranges::max(passesBefore(kernel.code)) + 1);
  return perVectors + perRow / static_cast<double>(extent) +
         perResult / static_cast<double>(kernel.reducedSize());
}

AxisRoles assignAxes(const FusedKernel& kernel, int lanes) {
  const int parallel = static_cast<int>(kernel.parallelAxes);
  const int last = static_cast<int>(kernel.extents.size()) - 1;
  AxisRoles roles{.lane = parallel - 1, .row = parallel - 2, .step = last >= parallel ? last : -1};
  if (roles.step >= 0 && kernel.kind != FusedKernel::Kind::Serial &&
      (parallel == 0 || costAlong(kernel, last, lanes) <= costAlong(kernel, parallel - 1, lanes))) {
    return {.lane = last, .row = parallel - 1, .step = last};
  }
  roles.row = std::max(roles.row, -1);
  // In a map, an operand that is contiguous along another axis makes that axis the rows.
  for (const Instruction& instruction : kernel.code) {
    if (roles.step >= 0 || instruction.op != Op::Load || !instruction.isPlainAccess()) continue;
    const Form& form = kernel.forms[instruction.slot];
    const auto unit = std::ranges::find(form.strides, 1);
    if (unit != form.strides.end() && std::abs(form.strides[roles.lane]) > 1) {
      roles.row = static_cast<int>(unit - form.strides.begin());
      break;
    }
  }
  return roles;
}

SlotTuning classify(const FusedKernel& kernel, const Instruction& instruction, const AxisRoles& axes,
                    int64_t size) {
  const Form& form = kernel.forms[instruction.slot];
  const int64_t stride = axes.lane < 0 ? 1 : form.strides[axes.lane];
  if (stride == 0) return {Lanes::Uniform};
  if (instruction.op == Op::Index) return {Lanes::Strided};
  if (stride == 1) return {Lanes::Unit};
  if (size < kMinSpecialisedSize) return {Lanes::Strided};
  if (stride >= -1 && stride <= kTinyExtent) return {Lanes::Every, static_cast<int>(stride)};
  if (axes.step >= 0)
    return {transposesSteps(kernel, instruction, axes.lane) ? Lanes::Transposed : Lanes::Strided};
  const bool transposes = instruction.op == Op::Load && instruction.isPlainAccess() &&
                          strideAlong(form, axes.row) == 1 && kernel.extents[axes.row] >= kMinTileRows;
  return {transposes ? Lanes::Transposed : Lanes::Strided};
}

/// Links the stores that an unrolled axis left, where together they write consecutive elements.
void interleaveStores(const FusedKernel& kernel, std::vector<SlotTuning>& slots) {
  const std::vector<int> passes = passesBefore(kernel.code);
  const auto storeAt = [&](const Instruction& first, int64_t distance) {
    const Form& form = kernel.forms[first.slot];
    for (const Instruction& other : kernel.code) {
      if (other.op != Op::Store || !other.isPlainAccess()) continue;
      if (passes[&other - kernel.code.data()] != passes[&first - kernel.code.data()]) continue;
      const Form& next = kernel.forms[other.slot];
      if (next.buffer == form.buffer && next.offset == form.offset + distance && next.strides == form.strides)
        return other.slot;
    }
    return -1;
  };
  for (const Instruction& first : kernel.code) {
    if (first.op != Op::Store || slots[first.slot].stride < 2) continue;
    std::vector<int> run;
    for (int distance = 0; distance < slots[first.slot].stride; ++distance)
      run.push_back(storeAt(first, distance));
    if (std::ranges::count(run, -1) > 0) continue;
    for (size_t k = 1; k < run.size(); ++k) {
      slots[run[k - 1]].nextStore = run[k];
      slots[run[k]].followsStore = true;
    }
  }
}

/// Marks the slots that are the same in all rows, if that lets a tile compute something costly just once.
void markSameInAllRows(const FusedKernel& kernel, int rowAxis, Tuning& tuning) {
  const std::vector<bool> vectors = vectorValues(kernel.code, tuning);
  std::vector<bool> varies(kernel.code.size());
  bool pays = false;
  for (size_t value = 0; value < kernel.code.size(); ++value) {
    const Instruction& instruction = kernel.code[value];
    varies[value] = instruction.hasForm() && kernel.forms[instruction.slot].strides[rowAxis] != 0;
    for (const ValueNumber operand : instruction.operands)
      varies[value] = varies[value] || (operand >= 0 && varies[operand]);
    const bool costly = instruction.op == Op::Load ? tuning.slots[instruction.slot].lanes > Lanes::Unit ||
                                                         instruction.operands[0] >= 0
                                                   : facts(instruction.op).cost >= facts(Op::Div).cost;
    pays = pays || (costly && vectors[value] && !varies[value]);
  }
  for (size_t slot = 0; pays && slot < tuning.slots.size(); ++slot) {
    tuning.slots[slot].sameInAllRows = kernel.forms[slot].strides[rowAxis] == 0;
  }
}

/// Marks the slots that go through memory once and in order, if there is so much of it that it is not cached.
void markPrefetched(const FusedKernel& kernel, const AxisRoles& axes, Tuning& tuning) {
  std::vector<const Instruction*> streams;
  int64_t bytes = 0;
  for (const Instruction& access : kernel.code) {
    if (!access.isPlainAccess() || (axes.step >= 0 && !access.inLoop)) continue;
    const Form& form = kernel.forms[access.slot];
    const SlotTuning& slot = tuning.slots[access.slot];
    if (kernel.footprint(form) * 2 <= numel(kernel.extents)) continue;
    const auto sharesLines = [&](const Instruction* other) {
      const Form& near = kernel.forms[other->slot];
      return near.buffer == form.buffer && near.strides == form.strides &&
             std::abs(near.offset - form.offset) <
                 std::min(64 / elementSize(access.dtype), extentAlong(kernel, axes.lane));
    };
    if (std::ranges::any_of(streams, sharesLines)) continue;
    bytes += kernel.footprint(form) * std::max(slot.stride, 1) * elementSize(access.dtype);
    const bool isDenseTile = slot.lanes == Lanes::Transposed && access.inLoop &&
                             kernel.reducedSize() <= kMaxDenseRow &&
                             form.strides[axes.lane] == kernel.reducedSize();
    if (slot.lanes == Lanes::Unit || slot.stride > 1 || isDenseTile) streams.push_back(&access);
  }
  tuning.isLarge = bytes >= kMinLargeBytes && tuning.lanes > 1;
  for (const Instruction* access : streams) tuning.slots[access->slot].prefetched = tuning.isLarge;
}

int laneBytes(const Kernel& code, const std::vector<bool>& vectors) {
  for (size_t value = 0; value < code.size(); ++value) {
    if (vectors[value] && elementSize(code[value].dtype) == 8) return 8;
    const bool accumulates = code[value].op == Op::Reduce && elementSize(code[value].dtype) == 8;
    // A scalar that meets a vector is spread over the lanes.
    const bool spreads = vectors[value] && !code[value].isAccess() &&
                         std::ranges::any_of(code[value].operands, [&](ValueNumber operand) {
                           return operand >= 0 && elementSize(code[operand].dtype) == 8;
                         });
    if (accumulates || spreads) return 8;
  }
  return 4;
}

/// Whether vectors would be mostly empty, or their lanes' offsets could overflow 32 bits.
bool prefersScalars(const FusedKernel& kernel, const AxisRoles& axes) {
  if (kernel.kind == FusedKernel::Kind::Serial && extentAlong(kernel, axes.lane) < kTinyExtent) return true;
  return std::ranges::any_of(kernel.code, [&](const Instruction& instruction) {
    return instruction.isAccess() && instruction.operands[0] >= 0 &&
           std::abs(strideAlong(kernel.forms[instruction.slot], axes.lane)) > kMaxGatherStride;
  });
}

}  // namespace

std::vector<bool> vectorValues(const Kernel& code, const Tuning& tuning) {
  std::vector<bool> vectors(code.size());
  for (size_t value = 0; value < code.size(); ++value) {
    const Instruction& instruction = code[value];
    bool varies = instruction.hasForm() && tuning.slots[instruction.slot].lanes != Lanes::Uniform;
    for (const ValueNumber operand : instruction.operands)
      varies = varies || (operand >= 0 && vectors[operand]);
    if (instruction.op == Op::Reduce || instruction.op == Op::Carry) varies = !tuning.alongRows;
    vectors[value] = varies;
  }
  return vectors;
}

Choice tune(const FusedKernel& kernel, const HostTarget& target, int64_t wholeSize) {
  const bool inParts = wholeSize > 0;
  const int64_t size = inParts ? wholeSize : numel(kernel.extents);
  const AxisRoles axes = assignAxes(kernel, target.vectorBytes / 4);
  Tuning tuning{.alongRows = axes.step >= 0 && axes.lane == axes.step,
                .nested = kernel.extents.size() > kernel.parallelAxes + 1,
                .slots = std::vector<SlotTuning>(kernel.forms.size())};
  for (const Instruction& instruction : kernel.code) {
    if (!instruction.hasForm()) continue;
    tuning.slots[instruction.slot] = classify(kernel, instruction, axes, size);
  }
  interleaveStores(kernel, tuning.slots);
  if (axes.step < 0 && extentAlong(kernel, axes.row) >= kMinTileRows && size >= kMinSpecialisedSize) {
    markSameInAllRows(kernel, axes.row, tuning);
  }

  const int64_t cost = costOf(kernel.code);
  const bool scalar = prefersScalars(kernel, axes);
  tuning.lanes = scalar ? 1 : target.vectorBytes / laneBytes(kernel.code, vectorValues(kernel.code, tuning));
  tuning.copies = scalar || cost > kMaxCostOfTwoCopies             ? 1
                  : axes.step >= 0 && cost <= kMaxCostOfFourCopies ? kMaxCopies
                                                                   : 2;

  const int64_t tasks =
      tuning.alongRows
          ? kernel.parallelSize()
          : kernel.parallelSize() / std::min<int64_t>(extentAlong(kernel, axes.lane), kTaskColumns);
  tuning.splits = !inParts && kernel.kind != FusedKernel::Kind::Serial && tasks < kMinTasks &&
                  size >= kMinSplitSize &&
                  kernel.reducedSize() >= (tuning.alongRows ? kMinSplitRow : kMinSplitColumn);
  tuning.keeps = tuning.alongRows && !tuning.nested && !tuning.splits && kernel.reducedSize() <= kMaxKeptRow;
  tuning.isShort = tuning.alongRows ? tuning.keeps && kernel.reducedSize() <= kBlockVectors * tuning.lanes
                                    : axes.step >= 0 && size >= kMinSpecialisedSize &&
                                          kernel.reducedSize() <= kMaxShortColumn;
  if (!inParts) markPrefetched(kernel, axes, tuning);
  tuning.isNarrow = tuning.isLarge && extentAlong(kernel, axes.lane) <= tuning.lanes;
  return {std::move(tuning), axes};
}

Tuning generalised(Tuning tuning) {
  tuning.keeps = tuning.isShort = tuning.splits = tuning.isLarge = tuning.isNarrow = false;
  for (SlotTuning& slot : tuning.slots) slot = {slot.lanes > Lanes::Unit ? Lanes::Strided : slot.lanes};
  return tuning;
}

Digest keyOf(const Kernel& code, const Tuning& tuning) {
  const auto& [alongRows, lanes, copies, nested, keeps, isShort, splits, isLarge, isNarrow, slots] = tuning;
  std::vector<int64_t> words{alongRows, lanes,  copies,  nested,   keeps,
                             isShort,   splits, isLarge, isNarrow, std::ssize(slots)};
  words.reserve(8 * code.size() + 6 * slots.size());
  for (const auto& [layout, stride, nextStore, followsStore, sameInAllRows, prefetched] : slots) {
    words.insert(words.end(),
                 {static_cast<int64_t>(layout), stride, nextStore, followsStore, sameInAllRows, prefetched});
  }
  for (const Instruction& instruction : code) spell(instruction, words);
  return digestOf(words);
}

}  // namespace frit::cpu
