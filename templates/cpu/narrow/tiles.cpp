//! The core of narrow products, on AMX. A block of two bands stays in the first-level cache while all rows pass it,
//! and meanwhile the next two bands come from memory.
namespace FRIT_NAMESPACE {
using namespace frit;
using namespace frit::bands;

constexpr Encoding E = Encoding::${encoding};
constexpr i64 kSide = 2 * W;

/// Up to 32 by 32 sums, for one block of the depth.
struct Work {
  const char* left;
  i64 leftStride;  ///< From the first tile of rows to the second.
  const char* right;
  i64 rightStride;
  i64 units;
  char* sums;
  i64 sumStride;  ///< In bytes, as are the others.
  bool adds;
  const char* coming;  ///< The next line of weights to prefetch,
  i64 lines;           ///< and how many to fetch for each unit.
  Lookahead* lookahead;
  i64 otherLines;
};

template <int Sums, int Left, int Right>
FRIT_INLINE void addProducts() {
  E == Encoding::Pairs ? Amx::addPairs<Sums, Left, Right>() : Amx::addQuads<Sums, Left, Right>();
}

/// Tiles 0 to 3 are the sums, 4 and 5 the left's, and 6 and 7 the right's.
template <int Down, int Across>
[[gnu::noinline]] void multiplyTiles(Work& work) {
  Work w = work;
  Lookahead lookahead = *w.lookahead;
  char* const lower = w.sums + W * w.sumStride;
  if (w.adds) {
    Amx::loadRows<0>(w.sums, w.sumStride);
    if constexpr (Across > 1) Amx::loadRows<1>(w.sums + kVectorBytes, w.sumStride);
    if constexpr (Down > 1) Amx::loadRows<2>(lower, w.sumStride);
    if constexpr (Down > 1 && Across > 1) Amx::loadRows<3>(lower + kVectorBytes, w.sumStride);
  } else {
    Amx::clear<0>(), Amx::clear<1>(), Amx::clear<2>(), Amx::clear<3>();
  }
#pragma GCC unroll 1
  for (; w.units > 0; --w.units, w.left += kTileBytes, w.right += kTileBytes) {
    Amx::load<4, false>(w.left), Amx::load<6, true>(w.right), addProducts<0, 4, 6>();
    if constexpr (Across > 1) Amx::load<7, true>(w.right + w.rightStride), addProducts<1, 4, 7>();
    if constexpr (Down > 1) Amx::load<5, false>(w.left + w.leftStride), addProducts<2, 5, 6>();
    if constexpr (Down > 1 && Across > 1) addProducts<3, 5, 7>();
#pragma GCC unroll 1
    for (i64 line = 0; line < w.lines; ++line, w.coming += 64) __builtin_prefetch(w.coming, 0, 2);
#pragma GCC unroll 1
    for (i64 line = 0; line < w.otherLines && lookahead.fetch();) ++line;
  }
  Amx::store<0>(w.sums, w.sumStride);
  if constexpr (Across > 1) Amx::store<1>(w.sums + kVectorBytes, w.sumStride);
  if constexpr (Down > 1) Amx::store<2>(lower, w.sumStride);
  if constexpr (Down > 1 && Across > 1) Amx::store<3>(lower + kVectorBytes, w.sumStride);
  work.coming = w.coming, *w.lookahead = lookahead;
}

/// Turns the sums of bytes of up to 32 rows into floats.
FRIT_INLINE void finishRows(const NarrowProduct p, i64 top, i64 column, const Words* sums) {
  const char* start = p.bands + column / W * p.bandBytes;
  const bool isWide = p.columns - column > W;
  const Words *first = (const Words*)start, *second = (const Words*)(start + (isWide ? p.bandBytes : 0));
  const Words scales[] = {first[0], second[0]}, totals[] = {first[1], second[1]};
  for (i64 i = top, end = min(top + kSide, p.left.count); i < end; ++i) {
    const RowScale row = p.left.scales[i];
    f32* to = p.sums + row.row * p.sumStride + column;
    putSums(to, valueOfSums<E>(sums[2 * i], row, scales[0], totals[0]), i >= p.left.rows);
    if (isWide) putSums(to + W, valueOfSums<E>(sums[2 * i + 1], row, scales[1], totals[1]), i >= p.left.rows);
  }
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const NarrowProduct& p) {
  const i64 units = p.left.units, blocks = (units + kMaxBlockUnits - 1) / kMaxBlockUnits;
  const i64 turns = (p.left.count + kSide - 1) / kSide, each = p.lookahead->productsPerLine;
  Words* const decoded = (Words*)p.scratch;
  Words* const integers = decoded + 2 * kMaxBlockUnits * kUnitWords;
  Work work{.leftStride = units * kTileBytes,
            .rightStride = E == Encoding::Nibbles ? kMaxBlockUnits * kTileBytes : p.bandBytes,
            .sumStride = 4 * (E == Encoding::Pairs ? p.sumStride : kSide),
            .lines = (2 * p.bandBytes / 64 + turns * units - 1) / (turns * units),
            .lookahead = p.lookahead,
            .otherLines = each > 0 ? min(p.left.rows, kSide) * kSide * stepsOfUnit(E) / each + 1 : 0};
  Amx::start();
  for (i64 column = 0; column < p.columns; column += kSide) {
    const char* const start = p.bands + column / W * p.bandBytes;
    const bool isWide = p.columns - column > W;
    work.coming = start + 2 * p.bandBytes;
    for (i64 block = 0; block < blocks; ++block) {
      const i64 first = units * block / blocks;
      work.units = units * (block + 1) / blocks - first;
      work.right = start + (linesOfHeader(E) + first * linesOfUnit(E)) * kVectorBytes;
      work.adds = block > 0;
      if constexpr (E == Encoding::Nibbles) {
        for (int j = 0; j <= isWide; ++j)
          decodeNibbles((const Words*)(work.right + j * p.bandBytes), work.units, decoded + j * kMaxBlockUnits * kUnitWords);
        work.right = (const char*)decoded;
      }
      const bool finishes = E != Encoding::Pairs && block + 1 == blocks;
      for (i64 top = 0; top < p.left.count; top += kSide) {
        work.left = rowOf(p.left, top) + first * kTileBytes;
        work.sums = E == Encoding::Pairs ? (char*)(p.sums + top * p.sumStride + column) : (char*)(integers + 2 * top);
        if (p.left.count - top > W) (isWide ? multiplyTiles<2, 2> : multiplyTiles<2, 1>)(work);
        if (p.left.count - top <= W) (isWide ? multiplyTiles<1, 2> : multiplyTiles<1, 1>)(work);
        if (finishes && top > 0) finishRows(p, top - kSide, column, integers);  // while AMX is still at work
      }
      if (finishes) finishRows(p, (turns - 1) * kSide, column, integers);
    }
  }
}

}  // namespace FRIT_NAMESPACE
