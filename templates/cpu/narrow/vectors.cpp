//! The core of narrow products, on vectors. With a few rows it streams the weights at the speed of memory. With more,
//! some bands stay in the cache while all rows pass them, and meanwhile the next bands come from memory.
namespace FRIT_NAMESPACE {
using namespace frit;
using namespace frit::bands;

constexpr Encoding E = Encoding::${encoding};
constexpr int kBands = ${vectors};
/// So few rows decode nibbles in registers. More share the bytes of one decoding.
constexpr int kFewRows = 2;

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
        sums[i][j] = E == Encoding::Pairs ? Words(Dots::addPairs(V(sums[i][j]), left, right[j])) : Dots::addQuads(sums[i][j], left, right[j]);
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

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const NarrowProduct& p) {
  constexpr bool kHasNibbles = E == Encoding::Nibbles;
  const i64 rows = p.left.count, turns = (rows + kTileRows - 1) / kTileRows;
  const i64 pace = kBands * p.bandBytes / (turns * p.left.units * kUnitWords) + 1;
  for (i64 column = 0; column < p.columns; column += kBands * W) {
    const char* const start = p.bands + column / W * p.bandBytes;
    Group group{column, start, p.bandBytes, start + kBands * p.bandBytes, pace};
    if (rows <= kFewRows) {
      (rows == 1 ? multiplyRows<1, true, kHasNibbles> : multiplyRows<2, true, kHasNibbles>)(p, 0, group);
      continue;
    }
    if constexpr (kHasNibbles) {
      group.start = p.scratch;
      group.bandBytes = (linesOfHeader(E) + p.left.units * kUnitWords) * kVectorBytes;
      for (i64 j = 0; j < kBands && column + j * W < p.columns; ++j) {
        const Words* from = (const Words*)(start + j * p.bandBytes);
        Words* to = (Words*)(p.scratch + j * group.bandBytes);
        to[0] = from[0], to[1] = from[1];
        decodeNibbles(from + linesOfHeader(E), p.left.units, to + linesOfHeader(E));
      }
    } else if (turns == 1) {
      multiplyRows<kTileRows, true>(p, 0, group);
      continue;
    }
    for (i64 top = 0; top < rows; top += kTileRows) {
      const i64 rest = rows - top;
      (rest > 4 ? multiplyRows<kTileRows, false> : rest > 2 ? multiplyRows<4, false> : multiplyRows<2, false>)(p, top, group);
    }
  }
}

}  // namespace FRIT_NAMESPACE
