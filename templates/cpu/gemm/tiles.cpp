//! The core of matrix products on AMX, which multiplies bfloat16s 16 times as fast as multiply-adds do floats.
//!
//! A float is exactly the sum of three bfloat16s, its *planes*. Of the nine products of two floats' planes, the
//! three least together come to about one rounding of a float, so six give a float32 product. With one plane, the
//! operands are bfloat16s.
//!
//! The left block is split into scratch memory once. The right one is split 32 columns at a time, which then stay
//! in the first-level cache for all rows. Both lie in *units* of 32 steps: for each plane, two tiles. Steps k and
//! k + 16 of a unit make a pair.
namespace FRIT_NAMESPACE {
using namespace frit;

constexpr int W = 16, kPlanes = ${planes};
constexpr i64 kTile = W * W, kPlane = 2 * kTile, kUnit = kPlanes * kPlane, kPanelWidth = 4 * W;
using V = vec<f32, W>;

FRIT_INLINE void split(V first, V second, f32* to) {
#pragma GCC unroll 3
  for (int plane = 0; plane < kPlanes; ++plane) {
    store(to + plane * kPlane, Amx::pairOf(first, second));
    first -= V(bitsOf(first) & 0xffff0000), second -= V(bitsOf(second) & 0xffff0000);
  }
}

/// The row's elements side by side, in `room` if they do not lie so.
FRIT_INLINE const f32* gatherRow(const BlockProduct& b, i64 row, f32* room) {
  const f32* from = (const f32*)b.left + b.rows.offsets[row];
  if (b.runs + 1 == b.runsEnd && !b.outside) return from + b.runs->offset;
  f32* to = room;
  for (const DepthRun* run = b.runs; run != b.runsEnd; to += run++->length) {
    const i64 length = b.outside && (b.rows.guards[row] + run->guard) & b.outside ? 0 : run->length;
    i64 k = 0;
#pragma GCC unroll 1
    for (; k < length; k += W) store(to + k, load<V>(from + run->offset + k, min<i64>(length - k, W)));
#pragma GCC unroll 1
    for (; k < run->length; k += W) store(to + k, V{}), ({ asm(""); });  // A call of memset would take longer.
  }
  return room;
}

FRIT_INLINE void splitLeft(const BlockProduct& b, i64 units, f32* left) {
  alignas(64) f32 room[kMaxTileDepth + W];
  const i64 depth = b.depth, ahead = 4;
  for (i64 row = 0; row < b.rows.count; ++row) {
    const f32* from = gatherRow(b, row, room);
    const f32* later = b.fetchesRows && row + ahead < b.listedRows ? from + (b.rows.offsets[row + ahead] - b.rows.offsets[row]) : from;
    f32* to = left + row / 32 * units * kUnit + row % 32 * W;
    i64 k = 0;
#pragma GCC unroll 1
    for (; k + 32 <= depth; k += 32, to += kUnit) prefetchSpan<32>(later + k), split(load<V>(from + k), load<V>(from + k + W), to);
    if (k < depth)
      split(load<V>(from + k, min<i64>(depth - k, W)), k + W < depth ? load<V>(from + k + W, depth - k - W) : V{}, to);
  }
}

FRIT_INLINE void splitRight(const f32* from, i64 stride, i64 depth, int tiles, f32* to) {
  for (i64 first = 0; first < depth; first += 32, to += kUnit) {
#pragma GCC unroll 1
    for (i64 k = first; k < first + W; ++k) {
      const auto line = [&](i64 step, int tile) { return step < depth ? load<V>(from + step * stride + tile * W) : V{}; };
      split(line(k, 0), line(k + W, 0), to + (k - first) * W);
      if (tiles > 1) split(line(k, 1), line(k + W, 1), to + kTile + (k - first) * W);
    }
  }
}

/// Tiles 0 to 3 are the sums, 4 and 5 the left's, and 6 and 7 the right's. A plane of -1 is there already.
template <int Down, int Across, int Left, int Right>
FRIT_INLINE void addPlanes(const f32* left, const f32* right) {
  if constexpr (Left >= 0) Amx::load<4, false>(left + Left * kPlane);
  if constexpr (Right >= 0) Amx::load<6, true>(right + Right * kPlane);
  Amx::addPairs<0, 4, 6>();
  if constexpr (Across > 1 && Right >= 0) Amx::load<7, true>(right + Right * kPlane + kTile);
  if constexpr (Down > 1 && Left >= 0) Amx::load<5, false>(left + Left * kPlane + kTile);
  // The tile that the next planes replace first is done with first.
  if constexpr (Down > 1 && Left >= 0) Amx::addPairs<2, 5, 6>();
  if constexpr (Across > 1) Amx::addPairs<1, 4, 7>();
  if constexpr (Down > 1 && Left < 0) Amx::addPairs<2, 5, 6>();
  if constexpr (Down > 1 && Across > 1) Amx::addPairs<3, 5, 7>();
}

template <int Down, int Across>
[[gnu::noinline]] void multiplyTiles(const f32* left, const f32* right, i64 units, Lookahead& lookahead, i64 lines, f32* sums) {
  Lookahead ahead = lookahead;
  const auto fetch = [&] {
#pragma GCC unroll 1
    for (i64 line = 0; line < lines && ahead.fetch();) ++line;
  };
  Amx::clear<0>(), Amx::clear<1>(), Amx::clear<2>(), Amx::clear<3>();
#pragma GCC unroll 1
  for (; units > 0; --units, left += kUnit, right += kUnit) {
    if constexpr (kPlanes == 1) {
      addPlanes<Down, Across, 0, 0>(left, right), fetch();
    } else {
      addPlanes<Down, Across, 2, 0>(left, right), fetch();
      addPlanes<Down, Across, 1, -1>(left, right);
      addPlanes<Down, Across, -1, 1>(left, right), fetch();
      addPlanes<Down, Across, 0, -1>(left, right);
      addPlanes<Down, Across, -1, 2>(left, right), fetch();
      addPlanes<Down, Across, -1, 0>(left, right);
    }
  }
  Amx::store<0>(sums, 128);
  if constexpr (Across > 1) Amx::store<1>(sums + W, 128);
  if constexpr (Down > 1) Amx::store<2>(sums + kPlane, 128);
  if constexpr (Down > 1 && Across > 1) Amx::store<3>(sums + kPlane + W, 128);
  lookahead = ahead;
}

/// Splitting turns an infinity into NaN. This sums such results the plain way.
[[gnu::noinline, gnu::cold]] void redoUnlessFinite(const BlockProduct& b, i64 top, i64 height, const f32* right, i64 stride, i64 width, f32* sums) {
  alignas(64) f32 room[kMaxTileDepth + W];
  for (i64 row = 0; row < height; ++row) {
    const f32* left = gatherRow(b, top + row, room);
    for (i64 column = 0; column < width; column += W) {
      V plain{};
      for (i64 k = 0; k < b.depth; ++k) plain = fma(splat<V>(left[k]), load<V>(right + k * stride + column), plain);
      const V sum = load<V>(sums + row * 32 + column);
      store(sums + row * 32 + column, select(sum - sum == 0, sum, plain));
    }
  }
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const BlockProduct& b) {
  const i64 units = (b.depth + 31) / 32, each = b.lookahead->productsPerLine;
  const i64 lines = each > 0 ? 32 * 32 * 32 / kPlanes / each + 1 : 0;
  f32* const right = (f32*)b.scratch;
  f32* const left = right + units * kUnit;
  alignas(64) f32 sums[32 * 32];
  Amx::start();
  splitLeft(b, units, left);
  for (i64 column = 0; column < b.columns; column += 32) {
    const i64 width = min<i64>(b.columns - column, 32), panel = column / kPanelWidth;
    const i64 stride = min(b.right.width - panel * kPanelWidth, kPanelWidth);
    const f32* from = (const f32*)(b.right.start + panel * b.right.stride) + b.right.firstStep * stride + column % kPanelWidth;
    splitRight(from, stride, b.depth, width > W ? 2 : 1, right);
    for (i64 top = 0; top < b.rows.count; top += 32) {
      const i64 height = min<i64>(b.rows.count - top, 32);
      const auto multiply = height > W ? (width > W ? multiplyTiles<2, 2> : multiplyTiles<2, 1>)
                                       : (width > W ? multiplyTiles<1, 2> : multiplyTiles<1, 1>);
      multiply(left + top / 32 * units * kUnit, right, units, *b.lookahead, lines, sums);

      const i64 first = min<i64>(width, W), second = width - first;
      V totals[2] = {};
      for (i64 row = 0; row < height; ++row) totals[0] += load<V>(sums + row * 32), totals[1] += load<V>(sums + row * 32 + (second > 0 ? W : 0));
      const V total = totals[0] + totals[1];
      if (any(total - total != 0)) redoUnlessFinite(b, top, height, from, stride, width, sums);
      f32* to = (f32*)b.sums + top * b.sumStride + column;
      const bool adds = b.adds;
      const i64 sumStride = b.sumStride;
      for (i64 row = 0; row < height; ++row, to += sumStride) {
        const auto put = [&](i64 lane, i64 count) {
          const V sum = load<V>(sums + row * 32 + lane);
          store(to + lane, adds ? load<V>(to + lane) + sum : sum, count);
        };
        put(0, first);
        if (second > 0) put(W, second);
      }
    }
  }
}

}  // namespace FRIT_NAMESPACE
