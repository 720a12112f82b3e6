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
constexpr i64 kWidth = kVectors * W;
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

/// In bytes. A strip of such rows takes a fraction of the first-level cache.
constexpr i64 kShortRow = 256;

alignas(64) T padding[kRunDepth];

/// A rectangle of register tiles.
struct Work {
  i64 top, bottom;
  i64 left, right;
  const i64* offsets;  ///< From row `top` on.
  const unsigned* guards;
  const char* panel;  ///< That of column `left`, at the block's first step.
  i64 lineStride;
  const Finish* finish;  ///< Set only if the tiles are whole.
  i64 span;              ///< The steps from one prefetch to the next. 0 if there are none.
  Lookahead nextRows;
};

/// A row's pointer stays the same for all runs, unless the tile meets padding.
template <int Rows, int Vectors>
FRIT_INLINE void multiplyTile(const BlockProduct& b, Work& work, const E* (&rows)[Rows], bool meetsPadding,
                              const T* panel, i64 top, i64 left) {
  const i64 lineStride = kInWord > 1 ? W : work.lineStride;
  const i64 vectorStride = kInWord > 1 ? b.right.stride / (kVectors * sizeof(T)) : W;
  bool isMidWord = false;
  const DepthRun* run = b.runs;
  for (bool adds = b.adds;; adds = true) {
    V tile[Rows][Vectors] = {};
    do {
      if (__builtin_expect(meetsPadding, 0)) {
        bool isAllPadding = true;
#pragma GCC unroll 8
        for (int i = 0; i < Rows; ++i) {
          const bool isPadding = (work.guards[top - work.top + i] + run->guard) & b.outside;
          rows[i] = isPadding ? (const E*)(i64(padding) - run->offset * i64(sizeof(E))) : (const E*)b.left + work.offsets[top - work.top + i];
          isAllPadding &= isPadding;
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
      i64 k = run->offset, length = run->length;
      if (kInWord == 2 && isMidWord) addHalf(k++), --length;
      const i64 last = k + (length & -kInWord);
      const auto addStep = [&](i64 step) __attribute__((always_inline)) {
        addLine([&](const E* row) {
          if constexpr (kInWord == 1) return splat<V>(row[step]);
          if constexpr (kInWord > 1) return V(splat<Unsigned<V>>(FRIT_AT(u32, row + step)));
        });
        panel += lineStride;
        asm("" : "+r"(panel));  // g++ would give each unrolled step a pointer, and take long to set them up.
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
          for (const i64 stop = end - kUnrolled * kInWord; k <= stop; k += kUnrolled * kInWord) {
#pragma GCC unroll 4
            for (int step = 0; step < kUnrolled; ++step) addStep(k + step * kInWord);
          }
        }
#pragma GCC unroll 1
        for (; k < end; k += kInWord) addStep(k);
      } while (k != last);
      if (kInWord == 2 && length % 2 != 0) addHalf(last);
    } while (++run != b.runsEnd && (kInWord > 1 || !run->startsSum));

    const i64 stride = b.sumStride;
    T* const sums = (T*)b.sums + top * stride + left;
    const auto each = [&](auto visit) __attribute__((always_inline)) {
      T* row = sums;
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i, row += stride) {
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) visit(tile[i][j], row + j * W);
      }
    };
    if constexpr (kInWord == 4) each([](V& own, T*) { own = convert<V>(Signed<V>(own)); });
    if (adds) each([](V& own, T* sum) { own = load<V>(sum) + own; });
    if constexpr (Rows == kTileRows) {
      if (run == b.runsEnd && work.finish != nullptr) return finishTile<true>(tile, *work.finish, top, left);
    }
    each([](V& own, T* sum) { store(sum, own); });
    if (run == b.runsEnd) return;
  }
}

template <int Rows, int Vectors>
[[gnu::noinline]] void multiplyTiles(const BlockProduct& b, Work& work) {
#pragma GCC unroll 1
  for (i64 top = work.top; top < work.bottom; top += kTileRows) {
    const E* rows[Rows];
    unsigned sides = 0;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) rows[i] = (const E*)b.left + work.offsets[top - work.top + i];
    if (b.outside) {
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) sides |= work.guards[top - work.top + i] + b.widestGuard;
    }
    const char* panel = work.panel;
#pragma GCC unroll 1
    for (i64 left = work.left; left < work.right; left += kWidth, panel += b.right.stride)
      multiplyTile<Rows, Vectors>(b, work, rows, sides & b.outside, (const T*)panel, top, left);
  }
}

/// Picks the smallest tile that covers the rectangle's rows, and each of its panels.
template <int Vectors>
FRIT_INLINE void multiplyEdge(const BlockProduct& b, Work& work) {
  if constexpr (Vectors > 1) {
    if (work.right - work.left <= (Vectors - 1) * W) return multiplyEdge<Vectors - 1>(b, work);
  }
  if constexpr (Vectors == kVectors) {
    if (work.bottom - work.top <= 2) return multiplyTiles<2, Vectors>(b, work);
    if (work.bottom - work.top <= 4) return multiplyTiles<4, Vectors>(b, work);
  }
  multiplyTiles<kTileRows, Vectors>(b, work);
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const BlockProduct& b) {
  const i64 panels = (b.columns + kWidth - 1) / kWidth, rowBytes = b.depth * sizeof(E);
  const u32 rowLines = b.fetchesRows ? u32(kTileRows * (rowBytes / 64 / kBurst + 1) * kBurst) / u32(panels) : 0;
  const i64 each = b.lookahead->productsPerLine;
  const u32 otherLines = each > 0 ? min(b.columns, kWidth) * min<i64>(b.rows.count, kTileRows) * b.depth / each : 0;
  i64 lastOffsets[kTileRows];
  unsigned lastGuards[kTileRows];
  Work work;
  work.span = b.fetchesRows || each > 0 ? max<i32>(u32(b.depth) * kBurst / kInWord / (rowLines + otherLines + 1), kUnrolled) / kUnrolled * kUnrolled * kInWord : 0;
  // Starting takes about as long as a short depth does, so whole tiles go together if a last, narrower panel
  // would still find their rows in the cache.
  const bool goTogether = !b.fetchesRows && (panels == 1 || b.columns % kWidth == 0 || rowBytes <= kShortRow);
  for (work.top = 0; work.top < b.rows.count; work.top = work.bottom) {
    const i64 top = work.top, tiles = (b.rows.count - top) / kTileRows;
    work.bottom = tiles == 0 ? b.rows.count : top + (goTogether ? tiles : 1) * kTileRows;
    work.offsets = b.rows.offsets + top, work.guards = b.rows.guards + top;
    if (tiles == 0) {  // The last row stands in for those that are missing.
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
#pragma GCC unroll 1
    for (work.left = 0; work.left < b.columns; work.left = work.right) {
      const i64 left = work.left, whole = b.columns / kWidth * kWidth;
      work.right = left < whole ? whole : b.columns;
      work.lineStride = b.right.lineStride ? b.right.lineStride : min(b.right.width - left, kWidth);
      work.panel = b.right.start + left / kWidth * b.right.stride + b.right.firstStep * work.lineStride * sizeof(T);
      work.finish = tiles > 0 && work.right % W == 0 ? b.finish : nullptr;
      multiplyEdge<kVectors>(b, work);
      if (work.finish != b.finish)
        finishEdge<V>((T*)b.sums + top * b.sumStride + left, b.sumStride, work.bottom - top, work.right - left, *b.finish, top, left);
    }
  }
}

}  // namespace FRIT_NAMESPACE
