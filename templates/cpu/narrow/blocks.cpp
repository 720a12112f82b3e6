//! The core of products whose weights came in blocks, each with a scale. A block's sums are integers, and are then added
//! up as floats.
namespace FRIT_NAMESPACE {
using namespace frit;
using namespace frit::bands;

constexpr Encoding E = Encoding::${encoding};
constexpr int kBands = ${vectors};
/// Each sum takes two registers.
constexpr int kRows = kTileRows / 2;

/// Unless it streams, it prefetches a line at `coming` for each that it reads, and moves that on by `pace` bytes.
template <int Rows, bool Streams>
[[gnu::noinline]] void multiplyRows(const NarrowProduct& p, i64 top, i64 column, const char* coming, i64 pace) {
  const i64 count = min<i64>((p.columns - column + W - 1) / W, kBands);
  const i32* rows[Rows];
  const Words* lines[kBands];
#pragma GCC unroll 4
  for (int i = 0; i < Rows; ++i) rows[i] = (const i32*)rowOf(p.left, top + i);
#pragma GCC unroll 4
  for (int j = 0; j < kBands; ++j) lines[j] = (const Words*)(p.bands + (column / W + min<i64>(j, count - 1)) * p.bandBytes);
  i64 ahead = 0;
  const auto take = [&](int j, i64 line) __attribute__((always_inline)) {
    if (Streams) prefetch((const char*)(lines[j] + line) + ahead);
    if (!Streams) __builtin_prefetch(coming, 0, 2), coming += pace;
    return lines[j][line];
  };

  V totals[Rows][kBands] = {};
  for (i64 unit = 0, units = p.left.units; unit < units; ++unit) {
    ahead = streamedAhead(unit * linesOfUnit(E), p.bandBytes, kBands);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const i64 first = unit * linesOfUnit(E), own = first + 1 + 5 * half;
      Words sums[Rows][kBands];
      Bytes offsets[kBands];
#pragma GCC unroll 4
      for (int j = 0; j < kBands; ++j) {
        const Words header = (half == 0 ? Words(Unsigned<Words>(take(j, first)) << 16) : lines[j][first]) >> 16;
        offsets[j] = spreadByte<0>(Bytes((header & kOffsetMask) - kOffsetBias), Indices<kVectorBytes>{});
#pragma GCC unroll 4
        for (int i = 0; i < Rows; ++i) sums[i][j] = (header & ~kOffsetMask) * (-kMiddleByte / (kOffsetMask + 1));
      }
#pragma GCC unroll 1
      for (int k = 0; k < 4; ++k) {
        const i64 word = unit * (kTileBytes / 4) + 8 * half + 2 * k;
#pragma GCC unroll 4
        for (int j = 0; j < kBands; ++j) {
          const Words nibbles = take(j, own + 1 + k);
#pragma GCC unroll 2
          for (int upper = 0; upper < 2; ++upper) {
            const Words right = Words(Bytes(nibbles >> 4 * upper & 0x0f0f0f0f) + offsets[j]);
#pragma GCC unroll 4
            for (int i = 0; i < Rows; ++i) sums[i][j] = Dots::addQuads(sums[i][j], splat<Words>(rows[i][word + upper]), right);
          }
        }
      }
#pragma GCC unroll 4
      for (int j = 0; j < kBands; ++j) {
        const V scales = V(take(j, own));
#pragma GCC unroll 4
        for (int i = 0; i < Rows; ++i) totals[i][j] = fma(convert<V>(sums[i][j]), scales, totals[i][j]);
      }
    }
  }
  for (int i = 0; i < Rows; ++i) {
    const RowScale row = p.left.scales[top + i];
    for (int j = 0; j < count; ++j)
      putSums(p.sums + row.row * p.sumStride + column + j * W, totals[i][j] * row.scale, top + i >= p.left.rows);
  }
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const NarrowProduct& p) {
  const i64 turns = (p.left.count + kRows - 1) / kRows, groupBytes = kBands * p.bandBytes;
  for (i64 column = 0; column < p.columns; column += kBands * W) {
    const char* const next = p.bands + column / W * p.bandBytes + groupBytes;
    for (i64 turn = 0; turn < turns; ++turn) {
      const i64 rest = p.left.count - turn * kRows;
      const auto multiply = rest == 1    ? multiplyRows<1, true>
                            : rest == 2  ? multiplyRows<2, true>
                            : turns == 1 ? multiplyRows<kRows, true>
                                         : multiplyRows<kRows, false>;
      multiply(p, turn * kRows, column, next + groupBytes * turn / turns, (kVectorBytes + turns - 1) / turns);
    }
  }
}

}  // namespace FRIT_NAMESPACE
