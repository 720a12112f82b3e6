//! The core of every matrix product and convolution. A few rows stay in the first-level cache while the
//! panels stream past them from the second.
namespace FRIT_NAMESPACE {
using namespace frit;

using T = ${type};
constexpr int W = kVectorBytes / sizeof(T), kVectors = ${vectors};
using V = vec<T, W>;

/// The cache lines that one register tile prefetches.
struct Lines {
  static constexpr int kMost = 128;
  const char* at[kMost];
  i64 count;

  FRIT_INLINE void take(Lookahead& ahead) {
    i64 n = count, done = ahead.done;
    for (const i64 most = min<i64>(n + ahead.linesPerTile, kMost); n < most && ahead.next != ahead.end;) {
      Strips& strips = *ahead.next;
      const char* first = (const char*)(i64(strips.start) & -64);
      const i64 length = strips.start - first + strips.length;
#pragma GCC unroll 1
      for (; n < most && done < length; done += 64) {
        at[n++] = first + done;
        asm("");  // Vectorising this would cost more than it saves.
      }
      if (done < length) break;
      done = 0;
      strips.start += strips.stride;
      if (--strips.count == 0) ++ahead.next;
    }
    count = n, ahead.done = done;
  }
};

template <int Rows, int Vectors>
[[gnu::noinline]] void multiplyTile(const BlockProduct& b, const T* const* rows, const T* panel, T* sums,
                                    const Lines& lines) {
  V tile[Rows][Vectors] = {};
  const i64 depth = b.depth, stride = b.sumStride, span = max<i64>(u32(depth) / u32(lines.count + 1), 2);
  const char* const* line = lines.at;
  const char* const* const lastLine = line + lines.count;
  i64 k = 0;
  do {
    i64 end = depth;
    if (line != lastLine) {
      __builtin_prefetch(*line++, 0, 2);
      end = min(k + span, depth);
    }
#pragma GCC unroll 1
    do {
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        const V left = splat<V>(rows[i][k]);
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) tile[i][j] = fma(left, ((const V*)panel)[j], tile[i][j]);
      }
      panel += kVectors * W;
    } while (++k < end);
  } while (k < depth);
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
FRIT_INLINE void multiplyEdge(const BlockProduct& b, const T* const* rows, const T* panel, T* sums,
                              const Lines& lines, i64 height, i64 width) {
  if constexpr (Vectors > 1) {
    if (width <= (Vectors - 1) * W) return multiplyEdge<Vectors - 1>(b, rows, panel, sums, lines, height, width);
  }
  if constexpr (Vectors == kVectors) {
    if (height <= 4) return multiplyTile<4, Vectors>(b, rows, panel, sums, lines);
  }
  multiplyTile<kTileRows, Vectors>(b, rows, panel, sums, lines);
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const BlockProduct& b) {
  const auto rowAt = [&](i64 row) { return (const T*)b.left + b.rowOffsets[min(row, b.rows - 1)]; };
  const i64 panels = (b.columns + kVectors * W - 1) / (kVectors * W);
  for (i64 top = 0; top < b.rows; top += kTileRows) {
    const T* rows[kTileRows];
    for (int i = 0; i < kTileRows; ++i) rows[i] = rowAt(top + i);
    for (i64 panel = 0; panel < panels; ++panel) {
      Lines lines;
      lines.count = 0;
      // Rows are too short for the hardware to prefetch, so each panel fetches its share of the next ones.
      for (i64 i = panel; b.fetchesRows && i < kTileRows; i += panels) {
        Strips row{(const char*)rowAt(top + kTileRows + i), 0, 1, b.depth * i64(sizeof(T))};
        Lookahead ahead{&row, &row + 1, Lines::kMost};
        lines.take(ahead);
      }
      lines.take(*b.lookahead);
      const i64 left = panel * kVectors * W;
      multiplyEdge<kVectors>(b, rows, (const T*)b.right + panel * b.rightStride,
                             (T*)b.sums + top * b.sumStride + left, lines, b.rows - top, b.columns - left);
    }
  }
}

}  // namespace FRIT_NAMESPACE
