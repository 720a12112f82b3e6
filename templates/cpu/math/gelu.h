// gelu(x) = x P(x), where P is the normal distribution function.
// needs: math/common.h
// needs: math/erf.h

namespace frit {

template <class V>
FRIT_INLINE V gelu(V x) {
  if constexpr (kIsSingle<V>) {
    // With t = -|x|, the result is t P(t) for negative x, and t (P(t) - 1) for positive x. P(t) is the fourth
    // power of a polynomial, and too small to matter beyond `limit`. Integer instructions do the choosing,
    // since they do not compete with the multiplications.
    constexpr i32 limit = FRIT_BITS(i32, -5.5f), minusOne = FRIT_BITS(i32, -1.0f);
    V t = FRIT_BITS(V, bitsOf(x) | kSignBit<V>);
    V root = polynomial(t, /*fit gelu32*/ -3.369291e-06f, -5.8034926e-05f, -3.055833e-04f, 3.968719e-05f,
                        3.801386e-03f, -4.6459865e-03f, -5.0196733e-02f, 1.6773409e-01f, 8.408964e-01f);
    root = FRIT_BITS(Signed<V>, t) > limit ? V{} : root * root;
    V step = FRIT_BITS(V, ~(FRIT_BITS(Signed<V>, x) >> 31) & minusOne);
    return t * fma(root, root, step);
  } else {
    return 0.5 * x * (1 + erf(x * 0.7071067811865476));
  }
}

}  // namespace frit
