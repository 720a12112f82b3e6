// Chooses how a fused kernel runs on the CPU. Only the Tuning reaches the kernel's source.
#pragma once

#include <vector>

#include "fuse/schedule.h"
#include "jit/host_compiler.h"

namespace frit::cpu {

/// The most vectors that one iteration handles. Four hide the latency of an addition.
constexpr int kMaxCopies = 4;
/// Tiles are transposed in squares of 16 bytes a side, so of this many floats, and two squares at a time.
constexpr int64_t kTransposedSide = 4;

/// How the elements of one vector lie in memory.
enum class Lanes : uint8_t {
  Uniform,     ///< All are the same element.
  Unit,        ///< Consecutive.
  Every,       ///< A small stride, which shuffles serve.
  Strided,     ///< Any other stride.
  Transposed,  ///< Consecutive along the rows or steps instead, so they go through a tile in scratch memory.
};

struct SlotTuning {
  Lanes lanes = Lanes::Unit;
  int stride = 0;             ///< Every.
  int nextStore = -1;         ///< Every: the slot that stores the next element, if the stores fill all gaps.
  bool followsStore = false;  ///< It is some slot's `nextStore`.
  bool sameInAllRows = false;
  bool prefetched = false;

  bool operator==(const SlotTuning&) const = default;
};

struct Tuning {
  /// The lanes lie along the innermost reduced axis. Otherwise they lie along a parallel one, as in a map.
  bool alongRows = false;
  int lanes = 1;
  int copies = 1;         ///< How many vectors one iteration of the main loop handles.
  bool nested = false;    ///< It has more than one reduced axis.
  bool keeps = false;     ///< A row fits scratch memory, so costly values are kept for later passes.
  bool isShort = false;   ///< A row is one block, or a column is short: sums need no compensation.
  bool splits = false;    ///< There are too few results to keep the cores busy.
  bool isLarge = false;   ///< Its operands come from main memory, so it prefetches and may stream.
  bool isNarrow = false;  ///< It is large, and one vector spans the axis of its lanes.
  std::vector<SlotTuning> slots;

  bool operator==(const Tuning&) const = default;
};

/// Which axis plays which part; -1 for none. The other parallel axes are the planes.
struct AxisRoles {
  int lane = -1;
  int row = -1;
  int step = -1;  ///< The innermost reduced axis.
};

struct Choice {
  Tuning tuning;
  AxisRoles axes;
  bool isUnfused = false;  ///< See unfused.h.
};

/// With a `wholeSize`, the kernel is one cached tile of so many elements, and so is neither split nor large.
Choice tune(const FusedKernel& kernel, const HostTarget& target, int64_t wholeSize = 0);

/// The same kernel without what suits only some sizes and strides.
Tuning generalised(Tuning tuning);

/// Whether each value differs between lanes.
std::vector<bool> vectorValues(const Kernel& code, const Tuning& tuning);
/// Equal only for kernels that print the same.
Digest keyOf(const Kernel& code, const Tuning& tuning);

inline int64_t extentAlong(const FusedKernel& kernel, int axis) {
  return axis < 0 ? 1 : kernel.extents[axis];
}
inline int64_t strideAlong(const Form& form, int axis) { return axis < 0 ? 0 : form.strides[axis]; }

}  // namespace frit::cpu
