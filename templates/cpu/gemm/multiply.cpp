//! The core of every matrix product and convolution. A few rows stay in the first-level cache while the
//! panels stream past them from the second.
namespace FRIT_NAMESPACE {
using namespace frit;

using T = ${type};
constexpr int W = kVectorBytes / sizeof(T), kVectors = ${vectors};
using V = vec<T, W>;

template <int Rows, int Vectors>
[[gnu::noinline]] void multiplyTile(const BlockProduct& b, const T* const* rows, const T* panel, T* sums) {
  V tile[Rows][Vectors] = {};
  const i64 depth = b.depth, stride = b.sumStride;
#pragma GCC unroll 2
  for (i64 k = 0; k < depth; ++k, panel += kVectors * W) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const V left = splat<V>(rows[i][k]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) tile[i][j] = fma(left, ((const V*)panel)[j], tile[i][j]);
    }
  }
  const bool adds = b.adds;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    V* row = (V*)(sums + i * stride);
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) row[j] = adds ? row[j] + tile[i][j] : tile[i][j];
  }
}

/// Picks the smallest tile that covers what is left of the block.
template <int Vectors>
FRIT_INLINE void multiplyEdge(const BlockProduct& b, const T* const* rows, const T* panel, T* sums, i64 height,
                              i64 width) {
  if constexpr (Vectors > 1) {
    if (width <= (Vectors - 1) * W) return multiplyEdge<Vectors - 1>(b, rows, panel, sums, height, width);
  }
  if constexpr (Vectors == kVectors) {
    if (height <= 4) return multiplyTile<4, Vectors>(b, rows, panel, sums);
  }
  multiplyTile<kTileRows, Vectors>(b, rows, panel, sums);
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const BlockProduct& b) {
  const auto rowAt = [&](i64 row) { return (const T*)b.left + b.rowOffsets[min(row, b.rows - 1)]; };
  const i64 panels = (b.columns + kVectors * W - 1) / (kVectors * W);
  for (i64 top = 0; top < b.rows; top += kTileRows) {
    const T* rows[kTileRows];
    for (int i = 0; i < kTileRows; ++i) rows[i] = rowAt(top + i);
    for (i64 panel = 0; panel < panels; ++panel) {
      // Rows are too short for the hardware to prefetch, so each panel fetches its share of the next ones.
      for (i64 i = panel; i < kTileRows; i += panels) {
        const T* next = rowAt(top + kTileRows + i);
        for (i64 k = 0; k < b.depth; k += 64 / sizeof(T)) prefetch(next + k);
      }
      const i64 left = panel * kVectors * W;
      multiplyEdge<kVectors>(b, rows, (const T*)b.right + panel * b.rightStride,
                             (T*)b.sums + top * b.sumStride + left, b.rows - top, b.columns - left);
    }
  }
}

}  // namespace FRIT_NAMESPACE
