//! The core of matrix products and convolutions, on multiply-adds. A few rows stay in the first-level cache while
//! the panels stream past them from the second.
//!
//! It also multiplies rows of bfloat16s or bytes where they lie. A *word* of them is then one step, and a panel is
//! some bands: see narrow/layout.h.
namespace FRIT_NAMESPACE {
using namespace frit;

using E = ${element};
using T = ${type};
constexpr int W = kVectorBytes / sizeof(T), kVectors = ${vectors}, kInWord = sizeof(T) / sizeof(E);
using V = vec<T, W>;

/// Sums of bytes are integers until they are stored.
template <class X>
FRIT_INLINE X addProducts(X sums, X left, X right) {
  using Words = Signed<X>;
  if constexpr (kInWord == 1 && Isa::kHasTiedFma) return Isa::tiedFma(left, right, sums);
  if constexpr (kInWord == 1 && !Isa::kHasTiedFma) return fma(left, right, sums);
  if constexpr (kInWord == 2) return Dots::addPairs(sums, Words(left), Words(right));
  if constexpr (kInWord == 4) return X(Dots::addQuads(Words(sums), Words(left), Words(right)));
}

/// In bytes, what arrives while a line is on its way from the second-level cache, and from memory.
constexpr int kAhead = 1024, kFarAhead = 4096;

/// Counting each step, or stopping for each line to prefetch, would take a share of the ports that multiply.
constexpr int kUnrolled = 8 / kVectors;

alignas(64) T padding[kRunDepth];

/// Register tiles, one below the other.
struct Work {
  i64 tiles;
  const i64* offsets;
  const unsigned* guards;
  const T* panel;
  i64 lineStride;
  T* sums;
  i64 sumStride;
  i64 span;  ///< The steps from one prefetch to the next. 0 if there are none.
  Lookahead nextRows;
};

template <int Rows, int Vectors>
FRIT_INLINE void multiplyTile(const BlockProduct& b, Work& work, i64 top) {
  const T* panel = work.panel;
  const i64 lineStride = kInWord > 1 ? W : work.lineStride;
  const i64 vectorStride = kInWord > 1 ? b.right.stride / (kVectors * sizeof(T)) : W;
  bool isMidWord = false;
  const DepthRun* run = b.runs;
  for (bool adds = b.adds; run != b.runsEnd; adds = true) {
    V tile[Rows][Vectors] = {};
    do {
      const E* rows[Rows];
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) rows[i] = (const E*)b.left + run->offset + work.offsets[top + i];
      if (b.outside) {
        bool isAllPadding = true;
#pragma GCC unroll 8
        for (int i = 0; i < Rows; ++i) {
          const bool isPadding = (work.guards[top + i] + run->guard) & b.outside;
          rows[i] = isPadding ? (const E*)padding : rows[i], isAllPadding &= isPadding;
        }
        if (isAllPadding) {  // As most taps are, where the dilation is large.
          const u64 steps = run->length + isMidWord;
          panel += steps / kInWord * lineStride, isMidWord = steps % kInWord != 0;
          continue;
        }
      }
      const auto addLine = [&](auto wordOf, Unsigned<T> used = -1) __attribute__((always_inline)) {
        V right[Vectors];
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) right[j] = V(bitsOf(load<V>(panel + j * vectorStride)) & used);
#pragma GCC unroll 8
        for (int i = 0; i < Rows; ++i) {
          const V left = wordOf(rows[i]);
#pragma GCC unroll 4
          for (int j = 0; j < Vectors; ++j) tile[i][j] = addProducts(tile[i][j], left, right[j]);
        }
      };
      // Runs of bfloat16s may start and end in the middle of a word.
      const auto addHalf = [&](i64 step) __attribute__((always_inline)) {
        addLine([&](const E* row) { return V(splat<Unsigned<V>>(u32(FRIT_AT(u16, row + step)) << 16 * isMidWord)); }, 0xffffu << 16 * isMidWord);
        panel += isMidWord ? lineStride : 0, isMidWord = !isMidWord;
      };
      i64 length = run->length;
      if (kInWord == 2 && isMidWord) {
        addHalf(0), --length;
#pragma GCC unroll 8
        for (int i = 0; i < Rows; ++i) ++rows[i];
      }
      const i64 last = u64(length) / kInWord;
      i64 k = 0;
      const auto addStep = [&](i64 step) __attribute__((always_inline)) {
        addLine([&](const E* row) {
          if constexpr (kInWord == 1) return splat<V>(row[step]);
          if constexpr (kInWord > 1) return V(splat<Unsigned<V>>(FRIT_AT(u32, row + step * kInWord)));
        });
        panel += lineStride;
        if constexpr (kInWord == 1 && Rows <= 2) {  // Then memory sets the pace, and the hardware stops fetching at each page.
#pragma GCC unroll 4
          for (int byte = 0; byte < Vectors * kVectorBytes; byte += 64) __builtin_prefetch((const char*)panel + kFarAhead + byte, 0, 2);
        } else if constexpr (kVectors * kVectorBytes <= 64) {
          prefetch((const char*)panel + kAhead);
        }
      };
      do {
        const bool fetches = work.span > 0 && (work.nextRows.fetch<kBurst>() || b.lookahead->fetch<kBurst>());
        const i64 end = fetches ? min(k + work.span, last) : last;
        if constexpr (Rows == kTileRows && Vectors == kVectors) {
#pragma GCC unroll 1
          for (; k + kUnrolled <= end; k += kUnrolled) {
#pragma GCC unroll 4
            for (int step = 0; step < kUnrolled; ++step) addStep(k + step);
          }
        }
#pragma GCC unroll 1
        for (; k < end; ++k) addStep(k);
      } while (k != last);
      if (kInWord == 2 && length % 2 != 0) addHalf(length - 1);
    } while (++run != b.runsEnd && (kInWord > 1 || !run->startsSum));

    T* const sums = work.sums + top * work.sumStride;
    const i64 stride = work.sumStride;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        T* const sum = sums + i * stride + j * W;
        const V own = kInWord == 4 ? convert<V>(Signed<V>(tile[i][j])) : tile[i][j];
        store(sum, adds ? load<V>(sum) + own : own);
      }
    }
  }
}

template <int Rows, int Vectors>
[[gnu::noinline]] void multiplyTiles(const BlockProduct& b, Work& work) {
#pragma GCC unroll 1
  for (i64 top = 0; top < work.tiles * kTileRows; top += kTileRows) multiplyTile<Rows, Vectors>(b, work, top);
}

/// Picks the smallest tile that covers what is left of the block.
template <int Vectors>
FRIT_INLINE void multiplyEdge(const BlockProduct& b, Work& work, i64 height, i64 width) {
  if constexpr (Vectors > 1) {
    if (width <= (Vectors - 1) * W) return multiplyEdge<Vectors - 1>(b, work, height, width);
  }
  if constexpr (Vectors == kVectors) {
    if (height <= 2) return multiplyTiles<2, Vectors>(b, work);
    if (height <= 4) return multiplyTiles<4, Vectors>(b, work);
  }
  multiplyTiles<kTileRows, Vectors>(b, work);
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const BlockProduct& b) {
  constexpr i64 kWidth = kVectors * W;
  const i64 panels = (b.columns + kWidth - 1) / kWidth, rowBytes = b.depth * sizeof(E);
  const u32 rowLines = b.fetchesRows ? u32(kTileRows * (rowBytes / 64 / kBurst + 1) * kBurst) / u32(panels) : 0;
  const i64 each = b.lookahead->productsPerLine;
  const u32 otherLines = each > 0 ? min(b.columns, kWidth) * min<i64>(b.rows.count, kTileRows) * b.depth / each : 0;
  alignas(64) T edge[kTileRows * kWidth];
  i64 lastOffsets[kTileRows];
  unsigned lastGuards[kTileRows];
  Work work;
  work.span = b.fetchesRows || each > 0 ? max<i32>(u32(b.depth) * kBurst / kInWord / (rowLines + otherLines + 1), kUnrolled) / kUnrolled * kUnrolled : 0;
  for (i64 top = 0; top < b.rows.count; top += work.tiles * kTileRows) {
    // With one panel, starting a tile takes about as long as a short depth does, so all whole ones go together.
    work.tiles = panels == 1 && !b.fetchesRows && !b.exact ? max<i64>((b.rows.count - top) / kTileRows, 1) : 1;
    work.offsets = b.rows.offsets + top, work.guards = b.rows.guards + top;
    if (top + kTileRows > b.rows.count) {  // The last row stands in for those that are missing.
#pragma GCC unroll 1
      for (int i = 0; i < kTileRows; ++i) {
        const i64 row = min(top + i, b.rows.count - 1);
        lastOffsets[i] = b.rows.offsets[row], lastGuards[i] = b.outside ? b.rows.guards[row] : 0;
      }
      work.offsets = lastOffsets, work.guards = lastGuards;
    }
    // Rows are too short for the hardware to prefetch, so the tiles fetch the next ones.
    Strips next[kTileRows];
    work.nextRows = {next, next};
#pragma GCC unroll 1
    for (i64 row = top + kTileRows; b.fetchesRows && row < min(top + 2 * kTileRows, b.listedRows); ++row)
      *work.nextRows.end++ = {(const char*)((const E*)b.left + b.rows.offsets[row] + b.runs->offset), 0, 1, rowBytes};
    for (i64 panel = 0; panel < panels; ++panel) {
      const i64 left = panel * kWidth;
      const i64 height = min<i64>(b.rows.count - top, kTileRows), width = min(b.columns - left, kWidth);
      T* const sums = (T*)b.sums + top * b.sumStride + left;
      const bool overhangs = b.exact && (height < kTileRows || width % W != 0);
      work.lineStride = b.right.lineStride ? b.right.lineStride : min(b.right.width - left, kWidth);
      work.panel = (const T*)(b.right.start + panel * b.right.stride) + b.right.firstStep * work.lineStride;
      work.sums = overhangs ? edge : sums;
      work.sumStride = overhangs ? kWidth : b.sumStride;
      multiplyEdge<kVectors>(b, work, height, width);
#pragma GCC unroll 1
      for (i64 i = 0; overhangs && i < height; ++i) {
#pragma GCC unroll 1
        for (i64 j = 0; j < width; j += W)
          store(sums + i * b.sumStride + j, load<V>(edge + i * kWidth + j), min<i64>(width - j, W));
      }
    }
  }
}

}  // namespace FRIT_NAMESPACE
