// Computes tiles of a matrix product, and runs its epilogue on each while it is in the cache.
#pragma once

#include "backend/cpu/gemm/blocking.h"
#include "backend/cpu/loops/tile_kernel.h"

namespace frit::cpu {

/// Asks for the core that multiplies blocks of panels, or else that for dot products.
void requestCore(DType dtype, bool dots, LoadedKernel& core, StepContext& context);
/// For tiles of sums with at most so many rows and columns, whose rows lie `stride` apart.
TileKernel::Layout epilogueLayout(const Product& product, int64_t rows, int64_t columns, int64_t stride);

class Gemm {
 public:
  Gemm(const Product& product, const Blocking& blocking, StepContext& context);

  /// The sums that one call of `computeTile` is for. They fit the blocking, and start at a panel.
  struct Tile {
    int64_t batch = 0;
    Range rows;
    Range columns;
    const char* panels = nullptr;  ///< Null, or what `packRight` made for the batch.
    /// The scratch memory last served a tile with the same batch and columns.
    bool follows = false;
    int64_t depthEnd = INT64_MAX;  ///< The products from here on are left out.
  };

  /// Prefetches `next` towards its end.
  void computeTile(char* const* bases, const Tile& tile, FetchList& next, char* scratch) const;
  /// Runs just the epilogue, as if every sum of the tile were NaN.
  void runEpilogueOnNan(char* const* bases, const Tile& tile, char* scratch) const;
  /// Lists what a tile reads from the right matrix, in the block of the depth that starts at `step`.
  void listBlock(char* const* bases, const Tile& tile, int64_t step, FetchList& list) const;
  /// Packs one whole right matrix into `panelBytes()`. The layout does not depend on the rows or the tiles.
  void packRight(char* const* bases, int64_t batch, char* panels) const;

  int64_t scratchBytes() const { return sumBytes_ + leftBytes_ + rightBytes_; }
  int64_t panelBytes() const;

  const Blocking blocking;
  const int64_t batches;
  const Range rows;
  const Range columns;
  const Range depth;

 private:
  void requestKernels(const Product& product, StepContext& context);
  bool isKept(const Tile& tile) const { return blocking.keeps && tile.follows; }
  const char* packedBlock(const Tile& tile, Range steps) const;
  /// The sums go to `target` if that is set, and otherwise to the start of the scratch memory.
  void multiplyBlock(char* const* bases, const Tile& tile, Range steps, const std::optional<Strips>& target,
                     FetchList& list, char* scratch) const;
  void packBlock(const char* start, Range part, Range steps, char* to) const;
  void multiplyRows(const char* start, Range part, Range steps, BlockProduct block, char* packed) const;
  /// The elements from one packed row to the next. The odd vector keeps the rows in different cache sets.
  int64_t rowStride() const { return blocking.depth + blocking.lanes; }
  int64_t sumStride() const { return blocking.columns + blocking.lanes; }

  int64_t elementBytes_;
  Matrix left_;
  Matrix right_;
  std::vector<int64_t> packedRowOffsets_;  ///< Empty if the left matrix is read in place.
  int64_t sumBytes_;
  int64_t leftBytes_ = 0;
  int64_t blockBytes_;  ///< Of one packed block of the right matrix.
  int64_t rightBytes_;
  LoadedKernel multiply_;
  std::optional<TileKernel> epilogue_;
};

}  // namespace frit::cpu
