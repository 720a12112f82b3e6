// Collects the memory that the core should prefetch while it multiplies. See templates/cpu/gemm/blocks.h.
#pragma once

#include <array>

#include "backend/cpu/abi.h"
#include "base/shape.h"

namespace frit::cpu {

/// A tensor smaller than this is not worth prefetching.
constexpr int64_t kMinFetchedBytes = 256 << 10;

class FetchList {
 public:
  /// Ignores what it has no room for.
  void add(const Strips& strips) {
    if (size_ == strips_.size() || strips.count <= 0) return;
    strips_[size_++] = strips;
    lines_ += strips.count * (strips.length / 64 + 1);
  }

  /// Shares the lines out among the register tiles of a product with so many rows, and so many tiles in each.
  Lookahead spread(int64_t rows, int64_t across) {
    return {strips_.data(), strips_.data() + size_, ceilDivide(lines_, ceilDivide(rows, kTileRows) * across)};
  }

 private:
  std::array<Strips, 24> strips_;
  size_t size_ = 0;
  int64_t lines_ = 0;
};

}  // namespace frit::cpu
