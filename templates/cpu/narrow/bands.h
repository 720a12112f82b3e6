// What the kernels of narrow products share: the way through the encoded operands, and back to floats.
// needs: narrow/layout.h
// needs: isa/dots.h

namespace frit::bands {

constexpr int W = kVectorBytes / 4;
constexpr i64 kTileBytes = kUnitRows * kUnitWords * 4;
using V = Dots::Floats;
using Words = Dots::Words;
using Bytes = vec<u8, kVectorBytes>;

/// Its first unit. The others follow a tile apart.
FRIT_INLINE char* rowOf(const EncodedRows& rows, u64 row) {
  return rows.tiles + row / kUnitRows * rows.units * kTileBytes + row % kUnitRows * kUnitWords * 4;
}

/// How far from its `line` to prefetch one of some bands that are streamed side by side. Near its end, a band
/// looks into the one that takes its place.
FRIT_INLINE i64 streamedAhead(i64 line, i64 bandBytes, int bands) {
  constexpr i64 kAheadBytes = 2048;  // What memory delivers in its own latency, and some more.
  return kAheadBytes + (line * kVectorBytes + kAheadBytes < bandBytes ? 0 : (bands - 1) * bandBytes);
}

/// Fills each word with one of its bytes.
template <int Byte, int... I>
FRIT_INLINE Bytes spreadByte(Bytes x, Sequence<int, I...>) {
  return __builtin_shufflevector(x, x, (I / 4 * 4 + Byte)...);
}

/// Turns the nibbles of half a unit into bytes.
struct NibbleDecoder {
  using Halves = Unsigned<Dots::Halves>;

  NibbleDecoder() = default;
  FRIT_INLINE NibbleDecoder(Words header, int half) {
    const auto own = Unsigned<Words>(header) >> 16 * half;
    const auto low = own & 0xff;
    factor = Halves(low | low << 16);
    offset = spreadByte<1>(Bytes(own), Indices<kVectorBytes>{});
  }

  /// A nibble times its factor fits a byte, so one multiplication serves two.
  FRIT_INLINE Words operator()(Words nibbles, int upper) const {
    return Words(Bytes((Halves(nibbles) >> 4 * upper & 0x0f0f) * factor) + offset);
  }

  Halves factor;
  Bytes offset;
};

FRIT_INLINE void decodeNibbles(const Words* from, i64 units, Words* to) {
  for (; units > 0; --units) {
    const Words header = *from++;
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      const NibbleDecoder decode(header, half);
#pragma GCC unroll 4
      for (int line = 0; line < 4; ++line, ++from) *to++ = decode(*from, 0), *to++ = decode(*from, 1);
    }
  }
}

/// What the sums of bytes stand for.
template <Encoding E>
FRIT_INLINE V valueOfSums(Words sums, const RowScale& row, Words scales, Words totals) {
  sums = sub(sums, mul(splat<Words>(row.zero), totals));
  if constexpr (E == Encoding::Integers) return convert<V>(sums - row.total * scales);
  return fma(convert<V>(sums), V(scales) * row.scale, splat<V>(row.shared));
}

/// A remainder adds to the sums of its row.
FRIT_INLINE void putSums(f32* to, V sums, bool isRemainder) {
  store(to, isRemainder ? load<V>(to) + sums : sums);
}

}  // namespace frit::bands
