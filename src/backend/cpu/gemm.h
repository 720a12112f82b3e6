// Computes tiles of a matrix product, and runs its epilogue on each while it is in the cache.
#pragma once

#include "backend/cpu/blocking.h"
#include "backend/cpu/tile_kernel.h"

namespace frit::cpu {

class Gemm {
 public:
  Gemm(const Product& product, const Blocking& blocking, StepContext& context);

  /// The sums that one call of `computeTile` is for. They fit the blocking, and start at a panel.
  struct Tile {
    int64_t batch = 0;
    Range rows;
    Range columns;
  };

  /// `panels` is null, or what `packRight` made for the tile's batch. Returns null, or else the message of a
  /// check that failed.
  const std::string* computeTile(char* const* bases, const Tile& tile, const char* panels,
                                 char* scratch) const;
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
  void packBlock(const char* start, Range part, Range steps, char* to) const;
  void multiplyRows(const char* start, Range part, Range steps, BlockProduct block, char* packed) const;
  /// The elements from one packed row to the next. The odd vector keeps the rows in different cache sets.
  int64_t rowStride() const { return blocking.depth + blocking.lanes; }
  int64_t sumStride() const { return blocking.columns + blocking.lanes; }

  int64_t elementBytes_;
  Matrix left_;
  Matrix right_;
  std::vector<int64_t> packedRowOffsets_;  ///< Empty if the left matrix is read in place.
  bool storesAlongColumns_;
  int64_t sumBytes_;
  int64_t leftBytes_ = 0;
  int64_t rightBytes_;
  LoadedKernel multiply_;
  std::optional<TileKernel> epilogue_;
};

}  // namespace frit::cpu
