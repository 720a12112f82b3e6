// gelu(x) = x P(x), where P is the normal distribution function.
// needs: math/common.h
// needs: math/erf.h

namespace frit {

template <class V>
FRIT_INLINE V gelu(V x) {
  if constexpr (kIsSingle<V>) {
    // P(-|x|) is the fourth power of a polynomial, and rounds to nothing beyond `limit`. The result is
    // |x| (1 - P(-|x|)) for positive x, and |x| (0 - P(-|x|)) for negative x. Integer instructions do the
    // choosing, since they do not compete with the multiplications.
    constexpr i32 limit = FRIT_BITS(i32, 5.5f), one = FRIT_BITS(i32, 1.0f);
    V size = abs(x);
    V root = polynomial(size, /*fit gelu32*/ -3.369291e-06f, 5.8034926e-05f, -3.055833e-04f, -3.968719e-05f,
                        3.801386e-03f, 4.6459865e-03f, -5.0196733e-02f, -1.6773409e-01f, 8.408964e-01f);
    root = FRIT_BITS(Signed<V>, size) > limit ? V{} : root * root;
    V step = FRIT_BITS(V, ~(FRIT_BITS(Signed<V>, x) >> 31) & one);
    return size * fma(-root, root, step);
  } else {
    return 0.5 * x * (1 + erf(x * 0.7071067811865476));
  }
}

}  // namespace frit
