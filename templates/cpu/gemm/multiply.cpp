//! The core of every matrix product and convolution. A few rows stay in the first-level cache while the
//! panels stream past them from the second.
namespace FRIT_NAMESPACE {
using namespace frit;

using T = ${type};
constexpr int W = kVectorBytes / sizeof(T), kVectors = ${vectors};
using V = vec<T, W>;

/// Prefetches one cache line, unless none is left.
FRIT_INLINE bool fetchLine(Lookahead& ahead) {
  if (ahead.line >= ahead.stripEnd) {
    if (ahead.next == ahead.end) return false;
    Strips& strips = *ahead.next;
    ahead.line = i64(strips.start) & -64;
    ahead.stripEnd = i64(strips.start) + strips.length;
    strips.start = (const char*)(i64(strips.start) + strips.stride);
    if (--strips.count == 0) ++ahead.next;
  }
  __builtin_prefetch((const char*)ahead.line, 0, 2);
  ahead.line += 64;
  return true;
}

/// One register tile, for one run of the depth.
struct Work {
  const T* rows[kTileRows];
  const T* panel;
  T* sums;
  i64 sumStride;
  i64 first, last;
  i64 span;  ///< The steps from one prefetch to the next.
  Lookahead nextRows;
};

template <int Rows, int Vectors>
[[gnu::noinline]] void multiplyTile(const BlockProduct& b, Work& work) {
  V tile[Rows][Vectors] = {};
  const i64 last = work.last, lineStride = b.lineStride;
  i64 k = work.first;
  const T* panel = work.panel + k * lineStride;
  do {
    const i64 end = fetchLine(work.nextRows) || fetchLine(*b.lookahead) ? min(k + work.span, last) : last;
#pragma GCC unroll 1
    do {
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        const V left = splat<V>(work.rows[i][k]);
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) tile[i][j] = fma(left, load<V>(panel + j * W), tile[i][j]);
      }
      panel += lineStride;
      if constexpr (kVectors * kVectorBytes <= 64) prefetch(panel + 1024 / sizeof(T));
    } while (++k != end);
  } while (k != last);

  const bool adds = b.adds || work.first > 0;
  T* const sums = work.sums;
  const i64 stride = work.sumStride;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      T* const sum = sums + i * stride + j * W;
      store(sum, adds ? load<V>(sum) + tile[i][j] : tile[i][j]);
    }
  }
}

/// Picks the smallest tile that covers what is left of the block.
template <int Vectors>
FRIT_INLINE void multiplyEdge(const BlockProduct& b, Work& work, i64 height, i64 width) {
  if constexpr (Vectors > 1) {
    if (width <= (Vectors - 1) * W) return multiplyEdge<Vectors - 1>(b, work, height, width);
  }
  if constexpr (Vectors == kVectors) {
    if (height <= 2) return multiplyTile<2, Vectors>(b, work);
    if (height <= 4) return multiplyTile<4, Vectors>(b, work);
  }
  multiplyTile<kTileRows, Vectors>(b, work);
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const BlockProduct& b) {
  const auto rowAt = [&](i64 row) { return (const T*)b.left + b.rowOffsets[min(row, b.rows - 1)]; };
  const i64 panels = (b.columns + kVectors * W - 1) / (kVectors * W);
  const u32 depth = b.depth, runs = (depth + kRunDepth - 1) / kRunDepth;
  const u32 run = runs == 1 ? depth : (depth + runs - 1) / runs;
  const i64 rowBytes = depth * sizeof(T);
  const u32 rowLines = b.fetchesRows ? kTileRows * (rowBytes / 64 + 1) / max<i64>(panels * runs, 1) : 0;
  alignas(64) T edge[kTileRows * kVectors * W];
  Work work;
  work.span = max<i32>(run / u32(rowLines + b.lookahead->linesPerTile + 1), 8 / kVectors);
  for (i64 top = 0; top < b.rows; top += kTileRows) {
    // Rows are too short for the hardware to prefetch, so the tiles fetch the next ones.
    Strips next[kTileRows];
    work.nextRows = {next, next};
#pragma GCC unroll 1
    for (int i = 0; i < kTileRows; ++i) work.rows[i] = rowAt(top + i);
#pragma GCC unroll 1
    for (i64 row = top + kTileRows; b.fetchesRows && row < min(top + 2 * kTileRows, b.rows); ++row)
      *work.nextRows.end++ = {(const char*)rowAt(row), 0, 1, rowBytes};
    for (i64 panel = 0; panel < panels; ++panel) {
      const i64 left = panel * kVectors * W;
      const i64 height = min<i64>(b.rows - top, kTileRows), width = min<i64>(b.columns - left, kVectors * W);
      T* const sums = (T*)b.sums + top * b.sumStride + left;
      const bool overhangs = b.exact && (height < kTileRows || width % W != 0);
      work.panel = (const T*)b.right + panel * b.rightStride;
      work.sums = overhangs ? edge : sums;
      work.sumStride = overhangs ? kVectors * W : b.sumStride;
      for (work.first = 0; work.first < b.depth; work.first = work.last) {
        work.last = min(work.first + run, b.depth);
        multiplyEdge<kVectors>(b, work, height, width);
      }
#pragma GCC unroll 1
      for (i64 i = 0; overhangs && i < height; ++i) {
#pragma GCC unroll 1
        for (i64 j = 0; j < width; j += W)
          store(sums + i * b.sumStride + j, load<V>(edge + i * kVectors * W + j), min<i64>(width - j, W));
      }
    }
  }
}

}  // namespace FRIT_NAMESPACE
