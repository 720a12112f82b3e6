//! The core of narrow products, on vectors. With a row or two it streams the weights at the speed of memory.
namespace FRIT_NAMESPACE {
using namespace frit;
using namespace frit::bands;

constexpr Encoding E = Encoding::${encoding};
constexpr int kBands = ${vectors};
/// So few rows decode nibbles in registers. More share the bytes of one decoding.
constexpr int kFewRows = 2;
/// How far each band is prefetched: what memory delivers in its own latency, and some more.
constexpr i64 kAheadBytes = 2048;

template <int Rows, bool Decodes>
[[gnu::noinline]] void multiplyRows(const NarrowProduct& p, i64 top, i64 column, const char* start, i64 bandBytes, bool fetches) {
  constexpr int kUnitLines = Decodes ? linesOfUnit(E) : kUnitWords;
  const i64 height = min<i64>(p.left.count - top, Rows), count = min<i64>((p.columns - column + W - 1) / W, kBands);
  const i32* rows[Rows];
  const Words* lines[kBands];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) rows[i] = (const i32*)rowOf(p.left, top + min<i64>(i, height - 1));
#pragma GCC unroll 4
  for (int j = 0; j < kBands; ++j) lines[j] = (const Words*)(start + min<i64>(j, count - 1) * bandBytes) + linesOfHeader(E);

  Words sums[Rows][kBands] = {};
  const auto addLine = [&](i64 word, int j, Words right) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Words left = splat<Words>(rows[i][word]);
      sums[i][j] = E == Encoding::Pairs ? Words(Dots::addPairs(V(sums[i][j]), left, right)) : Dots::addQuads(sums[i][j], left, right);
    }
  };
  for (i64 unit = 0; unit < p.left.units; ++unit) {
    const i64 first = unit * kUnitLines, word = unit * (kTileBytes / 4);
    // Near its end, a band looks ahead into the one that takes its place.
    const i64 ahead = !fetches ? 0 : kAheadBytes + (first * kVectorBytes + kAheadBytes < bandBytes ? 0 : (kBands - 1) * bandBytes);
    const auto take = [&](int j, i64 line) __attribute__((always_inline)) {
      if (Rows <= kFewRows || j == line % kBands) prefetch((const char*)(lines[j] + line) + ahead);
      Words taken = lines[j][line];
      Isa::keepInRegister(taken);
      return taken;
    };
    if constexpr (Decodes) {
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        NibbleDecoder decode[kBands];
#pragma GCC unroll 4
        for (int j = 0; j < kBands; ++j) decode[j] = {half == 0 ? take(j, first) : lines[j][first], half};
#pragma GCC unroll 1
        for (int k = 4 * half; k < 4 * half + 4; ++k) {
#pragma GCC unroll 4
          for (int j = 0; j < kBands; ++j) {
            const Words nibbles = take(j, first + 1 + k);
            addLine(word + 2 * k, j, decode[j](nibbles, 0)), addLine(word + 2 * k + 1, j, decode[j](nibbles, 1));
          }
        }
      }
    } else {
#pragma GCC unroll 1
      for (int k = 0; k < kUnitWords; ++k) {
#pragma GCC unroll 4
        for (int j = 0; j < kBands; ++j) addLine(word + k, j, take(j, first + k));
      }
    }
    if (Rows > kFewRows) p.lookahead->fetch();
  }

  Words kept[Rows][kBands];
#pragma GCC unroll 32
  for (int k = 0; k < Rows * kBands; ++k) kept[k / kBands][k % kBands] = sums[k / kBands][k % kBands];
#pragma GCC unroll 1
  for (i64 i = 0; i < height; ++i) {
#pragma GCC unroll 1
    for (i64 j = 0; j < count; ++j) {
      if constexpr (E == Encoding::Pairs) {
        store(p.sums + (top + i) * p.sumStride + column + j * W, V(kept[i][j]));
      } else {
        const RowScale& row = p.left.scales[top + i];
        const Words* header = (const Words*)(start + j * bandBytes);
        putSums(p.sums + row.row * p.sumStride + column + j * W, valueOfSums<E>(kept[i][j], row, header[0], header[1]), top + i >= p.left.rows);
      }
    }
  }
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const NarrowProduct& p) {
  for (i64 column = 0; column < p.columns; column += kBands * W) {
    const char* start = p.bands + column / W * p.bandBytes;
    i64 bandBytes = p.bandBytes;
    if (p.left.count <= kFewRows) {
      constexpr bool kDecodes = E == Encoding::Nibbles;
      (p.left.count == 1 ? multiplyRows<1, kDecodes> : multiplyRows<2, kDecodes>)(p, 0, column, start, bandBytes, true);
      continue;
    }
    if constexpr (E == Encoding::Nibbles) {
      bandBytes = (linesOfHeader(E) + p.left.units * kUnitWords) * kVectorBytes;
      for (i64 j = 0; j < kBands && column + j * W < p.columns; ++j) {
        const Words* from = (const Words*)(start + j * p.bandBytes);
        Words* to = (Words*)(p.scratch + j * bandBytes);
        to[0] = from[0], to[1] = from[1];
        decodeNibbles(from + linesOfHeader(E), p.left.units, to + linesOfHeader(E));
      }
      start = p.scratch;
    }
    for (i64 top = 0; top < p.left.count; top += kTileRows) {
      const auto multiply = p.left.count - top > 3 ? multiplyRows<kTileRows, false> : multiplyRows<3, false>;
      multiply(p, top, column, start, bandBytes, top == 0);
    }
  }
}

}  // namespace FRIT_NAMESPACE
