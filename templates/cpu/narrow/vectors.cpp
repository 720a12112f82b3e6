//! The core of narrow products, on vectors. With a few rows it streams the weights at the speed of memory. With more,
//! some bands stay in the cache while all rows pass them, and meanwhile the next bands come from memory.
namespace FRIT_NAMESPACE {
using namespace frit;
using namespace frit::bands;

constexpr Encoding E = Encoding::${encoding};
constexpr int kBands = ${vectors};
/// So few rows decode nibbles in registers. More share the bytes of one decoding.
constexpr int kFewRows = 2;
/// Without an instruction for bytes, both sides multiply as 16-bit integers. Widening them first leaves room to join
/// a row with its remainder, which would take as long again. A unit becomes two: its even bytes, and its odd ones.
constexpr bool kWidens = ${widens};

/// The bands that lie side by side in the registers.
struct Group {
  i64 column;
  const char* start;
  i64 bandBytes;
  const char* coming;  ///< Unless they are streamed, the next of the following bands' bytes to prefetch,
  i64 pace;            ///< and how far that moves with each line.
};

template <int Rows, bool Streams, bool Decodes = false>
[[gnu::noinline]] void multiplyRows(const NarrowProduct& p, i64 top, Group& group) {
  constexpr int kUnitLines = Decodes ? linesOfUnit(E) : kUnitWords;
  const i64 bandBytes = group.bandBytes, pace = group.pace;
  const i64 height = min<i64>(p.left.count - top, Rows), count = min<i64>((p.columns - group.column + W - 1) / W, kBands);
  const char* coming = group.coming;
  const i32* rows[Rows];
  const Words* lines[kBands];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) rows[i] = (const i32*)rowOf(p.left, top + min<i64>(i, height - 1));
#pragma GCC unroll 4
  for (int j = 0; j < kBands; ++j) lines[j] = (const Words*)(group.start + min<i64>(j, count - 1) * bandBytes) + linesOfHeader(E);

  Words sums[Rows][kBands];
#pragma GCC unroll 32
  for (int k = 0; k < Rows * kBands; ++k) sums[k / kBands][k % kBands] = Words{};
  const auto addLines = [&](i64 word, const Words* right) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Words left = splat<Words>(rows[i][word]);
#pragma GCC unroll 4
      for (int j = 0; j < kBands; ++j)
        sums[i][j] = E == Encoding::Pairs ? Words(Dots::addPairs(V(sums[i][j]), left, right[j]))
                     : kWidens            ? Dots::addHalves(sums[i][j], left, right[j])
                                          : Dots::addQuads(sums[i][j], left, right[j]);
    }
  };
  for (i64 unit = 0, units = p.left.units; unit < units; ++unit) {
    const i64 first = unit * kUnitLines, word = unit * (kTileBytes / 4);
    const i64 ahead = streamedAhead(first, bandBytes, kBands);
    const auto take = [&](int j, i64 line) __attribute__((always_inline)) {
      if (Streams) prefetch((const char*)(lines[j] + line) + ahead);
      Words taken = lines[j][line];
      Isa::keepInRegister(taken);
      return taken;
    };
    Words right[kBands];
    if constexpr (Decodes) {
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        NibbleDecoder decode[kBands];
#pragma GCC unroll 4
        for (int j = 0; j < kBands; ++j) decode[j] = {half == 0 ? take(j, first) : lines[j][first], half};
#pragma GCC unroll 1
        for (int k = 4 * half; k < 4 * half + 4; ++k) {
          Words upper[kBands];
#pragma GCC unroll 4
          for (int j = 0; j < kBands; ++j) {
            const Words nibbles = take(j, first + 1 + k);
            right[j] = decode[j](nibbles, 0), upper[j] = decode[j](nibbles, 1);
          }
          addLines(word + 2 * k, right), addLines(word + 2 * k + 1, upper);
        }
      }
    } else {
#pragma GCC unroll 1
      for (int k = 0; k < kUnitWords; ++k) {
#pragma GCC unroll 4
        for (int j = 0; j < kBands; ++j) right[j] = take(j, first + k);
        addLines(word + k, right);
        if (!Streams) __builtin_prefetch(coming, 0, 2), __builtin_prefetch(coming + 64, 0, 2), coming += pace;
      }
    }
    if (Rows > kFewRows) p.lookahead->fetch();
  }
  group.coming = coming;

  const i64 stride = p.sumStride, own = p.left.rows - top;
  const RowScale* const scales = p.left.scales + top;
  f32* const corner = p.sums + group.column;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    if (i == height) break;
    const RowScale row = E == Encoding::Pairs ? RowScale{.row = int(top + i)} : scales[i];
#pragma GCC unroll 4
    for (int j = 0; j < kBands; ++j) {
      if (j == count) break;
      f32* const to = corner + row.row * stride + j * W;
      if constexpr (E == Encoding::Pairs) store(to, V(sums[i][j]));
      if constexpr (E != Encoding::Pairs) putSums(to, valueOfSums<E>(sums[i][j], row, lines[j][-2], lines[j][-1]), i >= own);
    }
  }
}

/// A row takes up to 7 more bits from its remainder. Its outliers leave it a mean of under 254 / 12 steps, so up to
/// a depth of 4,096 its sums still fit 32 bits. Deeper rows take fewer.
FRIT_INLINE EncodedRows widenRows(const EncodedRows& from, char* to) {
  using Halves = Dots::Halves;
  const i64 units = 2 * from.units, tiles = (from.rows + kUnitRows - 1) / kUnitRows * units;
  const EncodedRows wide{to, (RowScale*)(to + tiles * kTileBytes), units, from.rows, from.rows};
  const i16 finer = 128 / ((from.units + 63) / 64);
  for (i64 row = 0; row < from.count; ++row) {
    const bool isRemainder = row >= from.rows;
    RowScale& scale = wide.scales[from.scales[row].row];
    if (isRemainder) scale.scale /= finer, scale.zero *= finer;
    if (!isRemainder) scale = from.scales[row];
    const char* bytes = rowOf(from, row);
    char* halves = rowOf(wide, scale.row);
    for (i64 unit = 0; unit < units; bytes += unit++ % 2 * kTileBytes, halves += kTileBytes) {
#pragma GCC unroll 4
      for (int at = 0; at < kUnitWords * 4; at += kVectorBytes) {
        const Halves own = Halves(Dots::widenBytes<false>(FRIT_AT(Words, bytes + at), unit % 2));
        Halves& sum = *(Halves*)(halves + at);
        sum = isRemainder ? sum * finer + (((own - i16(kMiddleByte)) * finer + 128) >> 8) : own;
      }
    }
  }
  return wide;
}

/// Copies the group's bands as the tiles take them: as bytes, or widened.
FRIT_INLINE void prepareBands(const NarrowProduct& p, Group& group, Words* to) {
  const char* const start = group.start;
  group.start = (const char*)to;
  group.bandBytes = (linesOfHeader(E) + (kWidens ? 2 : 1) * p.left.units * kUnitWords) * kVectorBytes;
  for (i64 j = 0; j < kBands && group.column + j * W < p.columns; ++j) {
    const Words* from = (const Words*)(start + j * p.bandBytes);
    *to++ = *from++, *to++ = *from++;
    for (i64 unit = 0; unit < p.left.units; ++unit, from += linesOfUnit(E), to += (kWidens ? 2 : 1) * kUnitWords) {
      if constexpr (E == Encoding::Nibbles) decodeNibbles(from, 1, to);
#pragma GCC unroll 1
      for (int k = 0; kWidens && k < kUnitWords; ++k) {
        const Words bytes = E == Encoding::Nibbles ? to[k] : from[k];
        to[k] = Dots::widenBytes<true>(bytes, 0), to[k + kUnitWords] = Dots::widenBytes<true>(bytes, 1);
      }
    }
  }
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const NarrowProduct& p) {
  constexpr bool kHasNibbles = E == Encoding::Nibbles;
  NarrowProduct tiled = p;
  Words* const room = (Words*)p.scratch;
  if constexpr (kWidens) tiled.left = widenRows(p.left, (char*)(room + kBands * (linesOfHeader(E) + 2 * p.left.units * kUnitWords)));
  const i64 rows = tiled.left.count, turns = (rows + kTileRows - 1) / kTileRows;
  const i64 pace = kBands * p.bandBytes / (turns * tiled.left.units * kUnitWords) + 1;
  for (i64 column = 0; column < p.columns; column += kBands * W) {
    const char* const start = p.bands + column / W * p.bandBytes;
    Group group{column, start, p.bandBytes, start + kBands * p.bandBytes, pace};
    if (!kWidens && rows <= kFewRows) {
      (rows == 1 ? multiplyRows<1, true, kHasNibbles> : multiplyRows<2, true, kHasNibbles>)(p, 0, group);
      continue;
    }
    if constexpr (kHasNibbles || kWidens) {
      prepareBands(p, group, room);
    } else if (turns == 1) {
      multiplyRows<kTileRows, true>(p, 0, group);
      continue;
    }
    for (i64 top = 0; top < rows; top += kTileRows) {
      const i64 rest = rows - top;
      (rest > 4 ? multiplyRows<kTileRows, false> : rest > 2 ? multiplyRows<4, false> : multiplyRows<2, false>)(tiled, top, group);
    }
  }
}

}  // namespace FRIT_NAMESPACE
