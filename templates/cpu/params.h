// What the host tells a CPU kernel about sizes. Both sides compile this file.
//
// A kernel sees its elements as planes of `rows` by `width`, and its vector lanes lie along the width. The
// work is cut into tasks, each a tile of one plane.

namespace frit {

using i64 = __INT64_TYPE__;

/// Where one load or store goes, or what one index is. Strides count elements.
struct Slot {
  i64 base;    ///< Which of the call's base addresses `offset` is added to. Base 0 is null.
  i64 offset;  ///< In bytes.
  i64 lane;    ///< The stride along the width.
  i64 row;
  i64 step;   ///< The stride along the innermost reduced axis, if the lanes do not lie along that.
  i64 ahead;  ///< The distance to what it will need soon, which a large kernel prefetches.
};

/// Any number of axes, walked by one counter.
struct Walk {
  i64 count;
  const i64* extents;  ///< The innermost first.
  const i64* strides;  ///< In bytes: for each axis, one for each slot.
};

/// The vectors in one block of a row reduction.
constexpr i64 kBlockVectors = 256;

struct Params {
  const Slot* slots;
  const i64* scalars;  ///< Integers, or the bits of floats.
  Walk planes;
  i64 rows;
  i64 width;
  i64 tileRows;
  i64 tileWidth;
  i64 tilesDown;
  i64 tilesAcross;

  Walk loops;      ///< The reduced axes other than the innermost.
  i64 steps;       ///< The extent of the innermost reduced axis.
  i64 blockSteps;  ///< How many of them a column reduction takes before it moves on to the next columns.
  i64 blockLoops;  ///< How many short rows a row reduction takes as one block.

  /// A reduction with few results is split into chunks. Each pass is then a phase with tasks of its own,
  /// which leave their totals in the workspace for the later phases.
  i64 chunks;
  i64 chunkLoops;
  i64 chunkSteps;
  i64 sharedOffset;

  i64 arrayBytes;  ///< The size of each array in the thread's scratch memory.
  bool streams;    ///< Stores bypass the caches.
};

/// The base addresses of a call: null, the workspace, the plan's tables, the two bands of an attention, a
/// built library's weights, and then the arguments.
constexpr int kWorkspaceBase = 1;
constexpr int kWordsBase = 2;
constexpr int kFirstBandBase = 3;
constexpr int kWeightsBase = 5;
constexpr int kFirstArgumentBase = 6;

/// Runs tasks `begin` to `end`. Returns 0, or one more than the number of a check that failed.
using KernelFunction = int(const Params& params, char* const* bases, i64 begin, i64 end, char* scratch);

}  // namespace frit
