// Chooses how a fused kernel is spread over threads.
//
// A thread computes a few consecutive elements, its lanes, along one axis. An item is one position on the
// parallel axes, and a step is one on the reduced axes; along the lane axis a position is a whole pack of
// lanes. A team of threads shares the steps of one item. A split reduction also cuts the steps into chunks,
// which different blocks take.
#pragma once

#include <vector>

#include "backend/cuda/step.h"

namespace frit::cuda {

constexpr int kBlockThreads = 256;
constexpr int kTileRows = 32;
constexpr int kTileItems = kBlockThreads / kTileRows;

/// How a load or a store moves its lanes.
enum class Access : uint8_t {
  Lanewise,  ///< It has a guard or a computed offset, so it is part of the body.
  Scalar,    ///< A `float` argument, passed by value.
  Strided,
  Packed,  ///< Consecutive and aligned.
  Tiled,   ///< Consecutive along the row axis instead, so it goes through shared memory.
};

struct SlotTuning {
  Access access = Access::Lanewise;
  bool held = false;  ///< It is loaded once, and stays in registers for all passes.
};

/// Of this, the source has all but the counts at the end.
struct Tuning {
  bool wideIndices = false;
  int laneAxis = -1;
  int lanes = 1;
  bool ragged = false;     ///< The last pack along the lane axis may lack some lanes.
  bool alongRows = false;  ///< The lane axis is a reduced one.
  int rowAxis = -1;        ///< Of a tiled map.
  int team = 1;
  int spacing = 1;    ///< The distance between the threads of a team.
  int unrolled = 1;   ///< How many steps a thread takes at a time.
  bool fits = false;  ///< One such round covers all the steps.
  bool splits = false;
  /// In a scan that a team shares: the instruction that combines the carry with a term.
  ValueNumber scanned = -1;
  std::vector<SlotTuning> slots;

  Shape counts;  ///< The positions along each axis; in a tiled map, the tiles.
  int64_t items = 1;
  int64_t steps = 1;
  int64_t chunkSteps = 1;

  int threads() const { return team > kBlockThreads ? team : kBlockThreads; }
  /// How many results of a reduction a thread has.
  int results() const { return alongRows ? 1 : lanes; }
  int64_t chunks() const { return ceilDivide(steps, chunkSteps); }
  int64_t blocks() const { return rowAxis >= 0 ? items : ceilDivide(items, threads() / team); }
};

Tuning tune(const FusedKernel& kernel, const StepContext& context);

}  // namespace frit::cuda
