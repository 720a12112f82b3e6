// What the inline functions share. tools/fit_math.py writes each list that follows a /*fit NAME*/ comment.

namespace frit {

// clang-format off
template <class V> constexpr int kFractionBits = kIsSingle<V> ? 23 : 52;
template <class V> constexpr int kExponentBias = kIsSingle<V> ? 127 : 1023;
template <class V> constexpr Lane<V> kLn2 = kIsSingle<V> ? 0.6931472f : 0.6931471805599453;
template <class V> constexpr Lane<V> kLog2E = kIsSingle<V> ? 1.442695f : 1.4426950408889634;
template <class V> constexpr Lane<V> kInfinity = __builtin_inff();

/// Adding this rounds a small number to an integer, and leaves that integer in the sum's lowest bits.
template <class V> constexpr Lane<V> kRounder = kIsSingle<V> ? 0x1.8p23f : 0x1.8p52f;

template <class V, int N>
constexpr Lane<V> kTwoTo = fromBits<Lane<V>>(u64(kExponentBias<V> + N) << kFractionBits<V>);
// clang-format on

/// Coefficients start with the highest power's.
template <class V, class... T>
FRIT_INLINE V polynomial(V x, Lane<V> first, T... rest) {
  V sum = first - V{};
  ((sum = fma(sum, x, rest - V{})), ...);
  return sum;
}

/// The same for long lists, which would wait on one chain of dependent instructions: it runs two.
template <class V, class... T>
FRIT_INLINE V longPolynomial(V x, Lane<V> first, Lane<V> second, T... rest) {
  V square = x * x, high = first - V{}, low = second - V{}, next;
  ((next = fma(high, square, rest - V{}), high = low, low = next), ...);
  return fma(high, x, low);
}

/// 2^(k - kExponentBias), given k + kRounder.
template <class V>
FRIT_INLINE V powerOfTwo(V rounded) {
  return FRIT_BITS(V, bitsOf(rounded) << kFractionBits<V>);
}

/// Splits x as n ln 2 + r with |r| <= ln 2 / 2. Returns r, and sets `rounded` for powerOfTwo to give
/// 2^(n + Shift).
template <int Shift, class V>
FRIT_INLINE V splitPowerOfTwo(V x, V& rounded) {
  constexpr Lane<V> rounder = kRounder<V> + kExponentBias<V> + Shift;
  // The high part of ln 2 is short, so that its product with n is exact without FMA too.
  constexpr Lane<V> high = kIsSingle<V> ? 0x1.62e4p-1f : 0x1.62e42fefa38p-1;
  constexpr Lane<V> low = kIsSingle<V> ? 0x1.7f7d1cp-20f : 0x1.ef35793c7673p-45;
  rounded = fma(x, kLog2E<V> - V{}, rounder - V{});
  V n = rounded - rounder;
  return fma(n, -low - V{}, fma(n, -high - V{}, x));
}

/// A size with the sign of x.
template <class V>
FRIT_INLINE V withSignOf(V size, V x) {
  return FRIT_BITS(V, bitsOf(size) | (bitsOf(x) & kSignBit<V>));
}

}  // namespace frit
