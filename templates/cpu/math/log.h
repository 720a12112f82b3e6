// log(2^n m) = n ln 2 + 2 atanh(s), where m is within a factor of sqrt 2 of 1 and s = (m - 1) / (m + 1).
// needs: math/common.h

namespace frit {

template <class V>
FRIT_INLINE V log(V x) {
  using T = Lane<V>;
  constexpr int fractionBits = kFractionBits<V>;
  constexpr auto one = FRIT_BITS(Unsigned<T>, T(1));
  constexpr auto rootHalf = FRIT_BITS(Unsigned<T>, kIsSingle<V> ? T(0.70710677f) : T(0.7071067811865476));
  constexpr auto fractionMask = (Unsigned<T>(1) << fractionBits) - 1;
  constexpr T smallest = kTwoTo<V, 1 - kExponentBias<V>>;

  // What is subtracted from the exponent also makes the special results, as the rest is always finite.
  V offset = kRounder<V> + kExponentBias<V> - V{};
  if (__builtin_expect(any(((x >= smallest) & (x < kInfinity<V>)) == 0), 0)) {
    offset = select(x < smallest, offset + fractionBits, offset);
    offset = select(x == 0, kInfinity<V> - V{}, select(x == kInfinity<V>, -x, offset));
    offset = select(x >= 0, offset, __builtin_nanf("") - V{});
    x = select(x < smallest, x * kTwoTo<V, fractionBits>, x);
  }
  auto bits = bitsOf(x) + (one - rootHalf);
  V n = FRIT_BITS(V, bits >> fractionBits | FRIT_BITS(Unsigned<T>, kRounder<V>)) - offset;
  V m = FRIT_BITS(V, (bits & fractionMask) + rootHalf);
  V s = (m - 1) / (m + 1);
  V square = s * s, series;
  if constexpr (kIsSingle<V>) {
    series = polynomial(square, /*fit log32*/ 2.9870796e-01f, 3.9977583e-01f, 6.6666776e-01f);
  } else {
    series = polynomial(square, /*fit log64*/ 1.479558722165635e-01, 1.5314089401356212e-01,
                        1.8183562677154466e-01, 2.2222198608240873e-01, 2.857142874200057e-01,
                        3.999999999941673e-01, 6.666666666666734e-01);
  }
  return fma(n, kLn2<V> - V{}, fma(series, square * s, s + s));
}

}  // namespace frit
