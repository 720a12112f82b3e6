// With |x| = n ln 2 / 2 + r and c = r coth r, exp(2 |x|) is 2^n (c + r) / (c - r). So tanh |x| is
// (m + r) / (m + c) for m = (2^n - 1) (c + r) / 2, which cancels nowhere and needs no second range.
// needs: math/common.h

namespace frit {

template <class V>
FRIT_INLINE V tanh(V x) {
  constexpr Lane<V> rounder = kRounder<V> + kExponentBias<V> - 1;
  V size = atMost(abs(x), 24 - V{});
  V rounded = fma(size, 2 * kLog2E<V> - V{}, rounder - V{});
  // ln 2 needs no low part: tanh flattens faster than the error of r grows.
  V r = fma(rounded - rounder, -kLn2<V> / 2 - V{}, size);
  V square = r * r, c;
  if constexpr (kIsSingle<V>) {
    c = polynomial(square, /*fit tanh32*/ -2.2133753e-02f, 3.333325e-01f);
  } else {
    c = polynomial(square, /*fit tanh64*/ 2.1186998919233036e-05, -2.1163393213895158e-04,
                   2.116402022532963e-03, -2.2222222221610008e-02, 3.3333333333333204e-01);
  }
  c = fma(c, square, 1 - V{});
  V factor = powerOfTwo(rounded) - 0.5f, sum = c + r;
  return withSignOf(fma(factor, sum, r) / fma(factor, sum, c), x);
}

}  // namespace frit
