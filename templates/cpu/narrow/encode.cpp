//! Rounds rows and panels of floats for a narrow core. layout.h explains the forms.
namespace FRIT_NAMESPACE {
using namespace frit;
using namespace frit::bands;

constexpr Encoding E = Encoding::${encoding};
constexpr int kSteps = stepsOfUnit(E), kGroup = kSteps / 2;
/// Adding this leaves a small number, rounded, in a float's lowest bits.
constexpr f32 kRounder = 0x1.8p23f;
/// Smaller numbers count as zero, since their scales would have no reciprocal.
constexpr f32 kTiny = 0x1p-110f;
/// A row has a remainder if its range is this many times its root mean square. Its error would pass 1.4%.
constexpr f32 kMaxCrest = 12;

FRIT_INLINE V clamp(V x, f32 low, f32 high) { return atMost(atLeast(x, splat<V>(low)), splat<V>(high)); }
FRIT_INLINE f32 sumOf(V x) { return reduceLanes(x, [](V a, V b) { return a + b; }); }

/// Null for a run that is padding.
FRIT_INLINE const f32* runOf(const BlockProduct& b, i64 row, const DepthRun& run) {
  if (b.outside && (b.rows.guards[row] + run.guard) & b.outside) return nullptr;
  return (const f32*)b.left + b.rows.offsets[row] + run.offset;
}

/// The row's elements side by side, and zeros to the end of the unit.
FRIT_INLINE const f32* gatherRow(const BlockProduct& b, i64 row, f32* room) {
  if (b.runs + 1 == b.runsEnd && !b.outside && b.depth % kSteps == 0) return runOf(b, row, *b.runs);
  f32* to = room;
  for (const DepthRun* run = b.runs; run != b.runsEnd; to += run++->length) {
    const f32* from = runOf(b, row, *run);
#pragma GCC unroll 1
    for (i64 k = 0; k < run->length; k += W) store(to + k, from ? load<V>(from + k, min<i64>(run->length - k, W)) : V{});
  }
#pragma GCC unroll 16
  for (int k = 0; k < kSteps; k += W) store(to + k, V{});
  return room;
}

/// Rounds whole units, or writes zeros if `from` is null. It prefetches the row that lies `ahead`.
FRIT_INLINE char* roundUnits(const f32* from, i64 steps, i64 ahead, char* to) {
#pragma GCC unroll 1
  for (i64 first = 0; first < steps; first += kSteps, to += kTileBytes) {
    if (from) prefetchSpan<kSteps>(from + first + ahead);
#pragma GCC unroll 4
    for (i64 k = first; k < first + kSteps; k += 2 * W)
      Dots::storeRounded((bf16*)to + k - first, from ? load<V>(from + k) : V{}, from ? load<V>(from + k + W) : V{});
  }
  return to;
}

/// Stores `code(x)`, which lies from 0 to 255, for each vector of the row.
template <class Code>
FRIT_INLINE void storeCodes(const f32* from, i64 steps, i64 ahead, char* to, Code code) {
#pragma GCC unroll 1
  for (i64 first = 0; first < steps; first += kSteps, to += kTileBytes) {
    prefetchSpan<kSteps>(from + first + ahead);
#pragma GCC unroll 16
    for (int k = 0; k < kSteps; k += W) store((u8*)to + k, Words(code(load<V>(from + first + k))) & 0xff);
  }
}

/// Multiplies a row by the spreads, and returns its product with the means.
FRIT_INLINE f32 levelRow(const f32* from, const f32* levels, i64 steps, f32* to) {
  V shared{};
  for (i64 k = 0; k < steps; k += W) {
    const V x = load<V>(from + k);
    shared = fma(x, load<V>(levels + k), shared);
    store(to + k, x * load<V>(levels + steps + k));
  }
  return sumOf(shared);
}

FRIT_INLINE void quantizeRow(const f32* from, i64 depth, i64 ahead, f32 shared, i64 row, i64 remainders, EncodedRows& to) {
  const i64 steps = to.units * kSteps;
  V lows{}, highs{}, moments[2] = {};  // sums of integers, and else of squares
#pragma GCC unroll 1
  for (i64 k = 0; k < steps; k += 2 * W) {
    const V x = load<V>(from + k), y = load<V>(from + k + W);
    lows = atMost(lows, atMost(x, y)), highs = atLeast(highs, atLeast(x, y));
    moments[0] = E == Encoding::Integers ? moments[0] + x : fma(x, x, moments[0]);
    moments[1] = E == Encoding::Integers ? moments[1] + y : fma(y, y, moments[1]);
  }
  if constexpr (E == Encoding::Blocks) highs = atLeast(highs, -lows), lows = -highs;
  const f32 low = reduceLanes(lows, [](V a, V b) { return atMost(a, b); });
  const f32 range = reduceLanes(highs, [](V a, V b) { return atLeast(a, b); }) - low;
  const f32 moment = sumOf(moments[0] + moments[1]);
  // With 254 steps, the zero point can be rounded up.
  const f32 inverse = E == Encoding::Integers ? 1 : range > kTiny ? 254 / range : 0;
  const f32 zero = E == Encoding::Blocks ? kMiddleByte : ceil(splat<V>(-low * inverse))[0];
  const bool isFinite = moment == moment && range - range == 0;
  const f32 scale = isFinite ? range / 254 : __builtin_nanf("");
  to.scales[row] = {scale, isFinite ? int(zero) : 0, E == Encoding::Integers ? int(moment) : 0, int(row), shared};
  const auto code = [&](V x) { return fma(x, splat<V>(inverse), splat<V>(zero + kRounder)); };
  storeCodes(from, steps, ahead, rowOf(to, row), code);
  if (E == Encoding::Integers || !isFinite) return;
  if (remainders == 0 && !(range * range * depth > kMaxCrest * kMaxCrest * moment)) return;
  const auto firstRest = [&](V x) { return fma(x, splat<V>(inverse), (zero + kRounder) - code(x)); };
  const auto restCode = [](V rest) { return fma(rest, splat<V>(254), splat<V>(kMiddleByte + kRounder)); };
  to.scales[to.count] = {scale / 254, kMiddleByte, 0, int(row)};
  storeCodes(from, steps, 0, rowOf(to, to.count++), [&](V x) { return restCode(firstRest(x)); });
  if (remainders < 2) return;
  to.scales[to.count] = {scale / (254 * 254), kMiddleByte, 0, int(row)};
  storeCodes(from, steps, 0, rowOf(to, to.count++), [&](V x) {
    const V rest = firstRest(x);
    return restCode(fma(rest, splat<V>(254), (kMiddleByte + kRounder) - restCode(rest)));
  });
}

FRIT_INLINE void encodeRows(const RowEncoding& work) {
  const BlockProduct& b = work.source;
  bool areWhole = E == Encoding::Pairs;
  for (const DepthRun* run = b.runs; run != b.runsEnd; ++run) areWhole &= run->length % kSteps == 0;
  for (i64 row = 0; row < b.rows.count; ++row) {
    const i64 ahead = b.rows.offsets[min<i64>(row + 2, b.listedRows - 1)] - b.rows.offsets[row];
    char* to = rowOf(*work.to, work.first + row);
    if (areWhole) {
      for (const DepthRun* run = b.runs; run != b.runsEnd; ++run) to = roundUnits(runOf(b, row, *run), run->length, ahead, to);
      continue;
    }
    const f32* from = gatherRow(b, row, work.room);
    const f32 shared = work.levels ? levelRow(from, work.levels, work.to->units * kSteps, work.room) : 0;
    if (work.levels) from = work.room;
    if constexpr (E == Encoding::Pairs) roundUnits(from, b.depth, from == work.room ? 0 : ahead, to);
    if constexpr (E != Encoding::Pairs) quantizeRow(from, b.depth, from == work.room ? 0 : ahead, shared, work.first + row, work.remainders, *work.to);
  }
}

/// One vector of a panel's columns.
struct Columns {
  const f32* from;
  i64 stride, depth;

  FRIT_INLINE V operator[](i64 step) const { return step < depth ? load<V>(from + step * stride) : V{}; }
};

/// Evenly spaced bytes, of which a nibble picks one.
struct Grid {
  V factor, offset;

  FRIT_INLINE V nibbleOf(V x) const { return clamp(round((x - offset) * (1 / factor)), 0, 15); }
};

/// Tries some grids around the range of a group of weights, and takes that with the least squared error.
[[gnu::noinline]] Grid fitGrid(const V* group, int count) {
  V low = group[0], high = low, least = splat<V>(__builtin_inff());
  for (int k = 1; k < count; ++k) low = atMost(low, group[k]), high = atLeast(high, group[k]);
  Grid best{splat<V>(1), V{}};
  for (int trial = 0; trial < 8; ++trial) {
    const V factor = clamp(floor((high - low) / 15.5f) + f32(trial % 2), 1, 17);
    const V centred = round((low + high) / 2 + factor * (f32(trial / 2) / 4 - 0.375f - 7.5f));
    const Grid grid{factor, atMost(atLeast(centred, splat<V>(-128)), 127 - 15 * factor)};
    V error{};
    for (int k = 0; k < count; ++k) {
      const V miss = fma(grid.nibbleOf(group[k]), factor, grid.offset) - group[k];
      error = fma(miss, miss, error);
    }
    const auto wins = error < least;
    best = {select(wins, factor, best.factor), select(wins, grid.offset, best.offset)};
    least = atMost(least, error);
  }
  return best;
}

FRIT_INLINE Unsigned<Words> bits(V integers) { return Unsigned<Words>(convert<Words>(integers)); }

/// Adds the nibble of a group's step `k` to its four lines.
FRIT_INLINE void putNibble(Unsigned<Words>* lines, int k, V nibble) {
  lines[k / 8] = k % 8 == 0 ? bits(nibble) : lines[k / 8] | bits(nibble) << (k % 4 * 8 + k % 8 / 4 * 4);
}

FRIT_INLINE void keepBlocks(const Columns& integers, const Columns& scales, Unsigned<Words>* line) {
  for (i64 first = 0; first < unitsOf(E, integers.depth) * kSteps; first += kGroup, line += 5) {
    V low = integers[first], total{};
    for (int k = 0; k < kGroup; ++k) low = atMost(low, integers[first + k]), total += integers[first + k];
    const auto header = bits(total * f32(kOffsetMask + 1) + low + f32(kOffsetBias)) & 0xffff;
    if (first % kSteps == 0) *line++ = header;
    if (first % kSteps != 0) line[-6] |= header << 16;
    line[0] = bitsOf(scales[first]);
    for (int k = 0; k < kGroup; ++k) putNibble(line + 1, k, integers[first + k] - low);
  }
}

/// With `scales`, the columns are bytes already.
FRIT_INLINE void quantizeBand(const Columns& columns, const f32* scales, Unsigned<Words>* to) {
  V low{}, high{}, poison{};
  for (i64 step = 0; step < columns.depth; ++step)
    low = atMost(low, columns[step]), high = atLeast(high, columns[step]), poison += columns[step] * 0;
  const V largest = atLeast(high, -low);
  const V inverse = scales ? splat<V>(1) : select(largest > kTiny, 127 / largest, V{});
  const V zero = atLeast(-128 - low, V{}) + atMost(127 - high, V{});
  Unsigned<Words>* line = to + linesOfHeader(E);
  V totals{};
  for (i64 first = 0; first < unitsOf(E, columns.depth) * kSteps; first += kGroup) {
    V group[kGroup];
    for (int k = 0; k < kGroup; ++k) {
      const V x = columns[first + k];
      group[k] = E == Encoding::Integers ? x + zero : select(poison == 0, x * inverse, V{});
    }
    if constexpr (E == Encoding::Nibbles) {
      const Grid grid = fitGrid(group, max<i64>(min<i64>(columns.depth - first, kGroup), 1));
      const auto header = bits(grid.factor) | (bits(grid.offset) & 0xff) << 8;
      if (first % kSteps == 0) *line++ = header;
      if (first % kSteps != 0) line[-5] |= header << 16;
      for (int k = 0; k < kGroup; ++k) {
        const V nibble = grid.nibbleOf(group[k]);
        totals += fma(nibble, grid.factor, grid.offset);
        putNibble(line, k, nibble);
      }
      line += 4;
    } else {
      for (int k = 0; k < kGroup; line += ++k % 4 == 0) {
        const V byte = round(group[k]);
        totals += byte;
        *line = k % 4 == 0 ? bits(byte) & 0xff : *line | (bits(byte) & 0xff) << k % 4 * 8;
      }
    }
  }
  to[0] = E == Encoding::Integers ? bits(zero) : bitsOf(scales ? load<V>(scales) : largest / 127 + poison);
  to[1] = bits(totals);
}

FRIT_INLINE void encodePanel(const PanelEncoding& work) {
  const i64 lines = linesOfBand(E, work.depth);
  for (i64 band = 0; band < work.width / W; ++band) {
    const Columns columns{work.from + band * W, work.width, work.depth};
    Unsigned<Words>* const to = (Unsigned<Words>*)work.to + band * lines;
    const f32* const scales = work.scales ? work.scales + band * W : nullptr;
    if constexpr (E == Encoding::Blocks) keepBlocks(columns, {scales, work.width, work.depth}, to);
    if constexpr (E != Encoding::Pairs && E != Encoding::Blocks) quantizeBand(columns, scales, to);
    for (i64 line = 0; E == Encoding::Pairs && line < lines; ++line)
      to[line] = bitsOf(narrow<bf16>(columns[2 * line])) >> 16 | bitsOf(narrow<bf16>(columns[2 * line + 1]));
  }
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(EncodingPart part, const void* work) {
  part == EncodingPart::Rows ? encodeRows(*(const RowEncoding*)work) : encodePanel(*(const PanelEncoding*)work);
}

}  // namespace FRIT_NAMESPACE
