// exp(x) = 2^n exp(r).
// needs: math/common.h

namespace frit {

/// With Bounded, x must be below 64 or NaN, as it is in a softmax, and the test for large x is left out.
template <bool Bounded = false, class V>
FRIT_INLINE V exp(V x) {
  // The power of two is 2^shift too large and the polynomial as much too small. The power is then a normal
  // number even where the result is not, and it is 0 for `lowest`, so -inf takes no slow path.
  constexpr int shift = kFractionBits<V> + 1;
  constexpr Lane<V> lowest = -(kExponentBias<V> + shift) * kLn2<V>;
  V rounded;
  V r = splitPowerOfTwo<shift>(atLeast(x, lowest - V{}), rounded);
  V slope;
  if constexpr (kIsSingle<V>) {
    slope = polynomial(r, /*fit exp32*/ 4.9412235e-10f, 2.4973479e-09f, 9.934691e-09f, 2.9801813e-08f,
                       5.9604627e-08f);
  } else {
    slope = longPolynomial(r, /*fit exp64*/ 2.7781983125886523e-24, 3.0676571487210564e-23,
                           3.0594982511753547e-22, 2.753518614826405e-21, 2.2028234340354483e-20,
                           1.5419764294400037e-19, 9.25185853867607e-19, 4.625929269255134e-18,
                           1.8503717077085735e-17, 5.551115123125796e-17, 1.1102230246251565e-16);
  }
  V fraction = fma(slope, r, kTwoTo<V, -shift> - V{});
  V result = fraction * powerOfTwo(rounded);
  if constexpr (!Bounded) {
    auto large = x > (kExponentBias<V> - shift) * kLn2<V>;
    if (__builtin_expect(any(large), 0)) {
      result = select(large, fraction * powerOfTwo(rounded - 2 * shift) * kTwoTo<V, 2 * shift>, result);
      result = select(x > (kExponentBias<V> + 2) * kLn2<V>, kInfinity<V> - V{}, result);
    }
  }
  return result;
}

}  // namespace frit
