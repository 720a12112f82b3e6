// sigmoid(x) = e / (1 + e) for e = 2^n exp(r), and exp(r) = (c + r) / (c - r) for c = r coth(r / 2). That
// needs half the terms of a polynomial for exp(r), and its division merges with the one that is there anyway.
// needs: math/common.h

namespace frit {

template <class V>
FRIT_INLINE V sigmoid(V x) {
  // Both sides of the quotient are scaled up, so that 2^n is a normal number until the result reaches 0.
  constexpr int shift = kFractionBits<V> + 1;
  constexpr Lane<V> lowest = -(kExponentBias<V> + shift) * kLn2<V>;
  V rounded;
  V r = splitPowerOfTwo<shift>(atMost(atLeast(x, lowest - V{}), 48 - V{}), rounded);
  V square = r * r, c;
  if constexpr (kIsSingle<V>) {
    c = polynomial(square, /*fit sigmoid32*/ -2.766719e-03f, 1.6666625e-01f);
  } else {
    c = polynomial(square, /*fit sigmoid64*/ 4.1380857264127024e-08, -1.6533900948355592e-06,
                   6.61375632041551e-05, -2.777777777701251e-03, 1.6666666666666602e-01);
  }
  c = fma(c, square, 2 - V{});
  V numerator = (c + r) * powerOfTwo(rounded);
  return numerator / fma(c - r, kTwoTo<V, shift> - V{}, numerator);
}

}  // namespace frit
