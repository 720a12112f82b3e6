//! The core of float32 products on AMX, which multiplies bfloat16s 16 times as fast as multiply-adds do floats.
//!
//! A float is exactly the sum of three bfloat16s, its *planes*. Of the nine products of two floats' planes, the
//! three least together come to about one rounding of a float, so six give a float32 product.
//!
//! The left block is split into scratch memory once. The right one is split 32 columns at a time, which then stay
//! in the first-level cache for all rows. Both lie in *units* of 32 steps: for each plane, two tiles. Steps k and
//! k + 16 of a unit make a pair.
namespace FRIT_NAMESPACE {
using namespace frit;

constexpr int W = 16, kPlanes = 3;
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

/// 32 columns of the right block, or the last 16.
struct Piece {
  const f32* lines;
  i64 stride, width;

  FRIT_INLINE static Piece at(const BlockProduct& b, i64 column) {
    const i64 panel = column / kPanelWidth, stride = min(b.right.width - panel * kPanelWidth, kPanelWidth);
    return {(const f32*)(b.right.start + panel * b.right.stride) + b.right.firstStep * stride + column % kPanelWidth, stride,
            min<i64>(b.columns - column, 32)};
  }
};

/// Splits a piece, one pair of lines at a time.
struct Splitter {
  const f32* from;
  i64 stride, second;  ///< The second tile of a narrow piece repeats the first.
  i64 step, depth, end;
  f32* to;

  FRIT_INLINE void advance(i64 pairs) {
#pragma GCC unroll 1
    for (; pairs > 0 && step < end; --pairs) {
      if (step + W < depth) {
        split(load<V>(from), load<V>(from + W * stride), to);
        split(load<V>(from + second), load<V>(from + W * stride + second), to + kTile);
      } else {
        split(step < depth ? load<V>(from) : V{}, V{}, to);
        split(step < depth ? load<V>(from + second) : V{}, V{}, to + kTile);
      }
      from += stride, to += W;
      if (++step % W == 0) step += W, from += W * stride, to += kUnit - kTile;
    }
  }
};

/// Splitting turns an infinity into NaN. This sums such results of a row the plain way.
[[gnu::noinline, gnu::cold]] void redoUnlessFinite(const BlockProduct& b, i64 row, i64 column, f32* sums) {
  alignas(64) f32 room[kMaxTileDepth + W];
  const f32* left = gatherRow(b, row, room);
  const Piece right = Piece::at(b, column);
  for (i64 lane = 0; lane < right.width; lane += W) {
    V plain{};
    for (i64 k = 0; k < b.depth; ++k) plain = fma(splat<V>(left[k]), load<V>(right.lines + k * right.stride + lane), plain);
    const V sum = load<V>(sums + lane);
    store(sums + lane, select(sum - sum == 0, sum, plain));
  }
}

/// Moves the sums of four tiles to the block's, one row at a time.
struct Collector {
  f32* from;
  f32* to;
  i64 row, end, column;
  u16 first, second;  ///< The lanes that exist.

  FRIT_INLINE void advance(const BlockProduct& b, i64 rows) {
#pragma GCC unroll 1
    for (; rows > 0 && row < end; --rows, ++row, from += 32, to += b.sumStride) {
      const V both = load<V>(from) + load<V>(from + W);
      if (__builtin_expect(any(both - both != 0), 0)) redoUnlessFinite(b, row, column, from);
      V low = load<V>(from), high = load<V>(from + W);
      if (b.adds) low += Isa::loadLanes<V>(to, first), high += Isa::loadLanes<V>(to + W, second);
      Isa::storeLanes(to, low, first), Isa::storeLanes(to + W, high, second);
    }
  }
};

/// Tiles 0 to 3 are the sums, 4 and 5 the left's, and 6 and 7 the right's. A plane of -1 is there already.
template <int Left, int Right>
FRIT_INLINE void addPlanes(const f32* left, const f32* right, bool tall, bool wide) {
  if constexpr (Left >= 0) Amx::load<4, false>(left + Left * kPlane);
  if constexpr (Right >= 0) Amx::load<6, true>(right + Right * kPlane);
  Amx::addPairs<0, 4, 6>();
  if (wide && Right >= 0) Amx::load<7, true>(right + Right * kPlane + kTile);
  if (tall && Left >= 0) Amx::load<5, false>(left + Left * kPlane + kTile);
  // The tile that the next planes replace first is done with first.
  if (tall && Left >= 0) Amx::addPairs<2, 5, 6>();
  if (wide) Amx::addPairs<1, 4, 7>();
  if (tall && Left < 0) Amx::addPairs<2, 5, 6>();
  if (tall && wide) Amx::addPairs<3, 5, 7>();
}

// While AMX multiplies, the vector units are free. So between its instructions they split the next piece, collect
// the last sums, and prefetch.
extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const BlockProduct& block) {
  constexpr int kTurns = 3;  // for each unit
  const BlockProduct b = block;
  const i64 units = (b.depth + 31) / 32, groups = (b.rows.count + 31) / 32, each = b.lookahead->productsPerLine;
  const i64 lines = each > 0 ? u32(min<i64>(b.rows.count, 32) * 32 * 32 / kTurns) / u32(min<i64>(each, 1 << 30)) + 1 : 0;
  const i64 pairs = u32(W + groups * kTurns - 1) / u32(groups * kTurns), rows = u32(31 + units * kTurns) / u32(units * kTurns);
  f32* right = (f32*)b.scratch;
  f32* spare = right + units * kUnit;
  f32* const lefts = spare + units * kUnit;
  alignas(64) f32 sums[32 * 32];
  const auto splitterAt = [&](i64 column, f32* to) {
    const Piece piece = Piece::at(b, column);
    return Splitter{piece.lines, piece.stride, piece.width > W ? W : 0, 0, b.depth, piece.width > 0 ? 32 * units : 0, to};
  };
  Amx::start();
  splitLeft(b, units, lefts);
  Lookahead ahead = *b.lookahead;
  Splitter splitter = splitterAt(0, right);
  Collector collector{};
  for (i64 column = 0; column < b.columns; column += 32) {
    splitter.advance(kMaxTileDepth);
    splitter = splitterAt(column + 32, spare);
    const i64 width = min<i64>(b.columns - column, 32);
    const f32* left = lefts;
    for (i64 top = 0; top < b.rows.count; top += 32) {
      const bool tall = top + W < b.rows.count, wide = width > W;
      Amx::clear<0>(), Amx::clear<1>(), Amx::clear<2>(), Amx::clear<3>();
      for (const f32* unit = right; unit != right + units * kUnit; unit += kUnit, left += kUnit) {
#pragma GCC unroll 1
        for (int turn = 0; turn < kTurns; ++turn) {
          if (turn == 0) {
            addPlanes<2, 0>(left, unit, tall, wide), addPlanes<1, -1>(left, unit, tall, wide);
          } else if (turn == 1) {
            addPlanes<-1, 1>(left, unit, tall, wide), addPlanes<0, -1>(left, unit, tall, wide);
          } else {
            addPlanes<-1, 2>(left, unit, tall, wide), addPlanes<-1, 0>(left, unit, tall, wide);
          }
          collector.advance(block, rows);
          splitter.advance(pairs);
#pragma GCC unroll 1
          for (i64 line = 0; line < lines && ahead.fetch();) ++line;
        }
      }
      Amx::store<0>(sums, 128), Amx::store<1>(sums + W, 128);
      if (tall) Amx::store<2>(sums + kPlane, 128), Amx::store<3>(sums + kPlane + W, 128);
      const u64 lanes = (u64(1) << width) - 1;
      collector = {sums, (f32*)b.sums + top * b.sumStride + column, top, min(top + 32, b.rows.count), column, u16(lanes), u16(lanes >> W)};
    }
    f32* const used = right;
    right = spare, spare = used;
  }
  collector.advance(block, 32);
  *b.lookahead = ahead;
}

}  // namespace FRIT_NAMESPACE
