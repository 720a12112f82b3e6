// erf |x| = 1 - (1 - w / 4)^4, where w is a polynomial in |x|. The fourth root of erfc falls gently enough
// for one polynomial to cover the whole range, with no exponential or division.
// needs: math/common.h

namespace frit {

template <class V>
FRIT_INLINE V erf(V x) {
  V size = atMost(abs(x), (kIsSingle<V> ? 4 : 6) - V{});
  V excess;
  if constexpr (kIsSingle<V>) {
    excess = longPolynomial(size, /*fit erf32*/ -1.0826567e-05f, 1.4160748e-04f, -5.0607015e-04f,
                            -9.2699484e-04f, 7.948603e-03f, 4.721873e-03f, -7.4424595e-02f, -6.1867118e-02f,
                            4.774663e-01f, 1.2837915e-01f);
  } else {
    excess = longPolynomial(
        size, /*fit erf64*/ 1.9946858914553513e-16, -1.120177281494886e-14, 2.9332522082911765e-13,
        -4.753739372168844e-12, 5.335172858416826e-11, -4.3937414849391843e-10, 2.741542469526647e-09,
        -1.3147416126506108e-08, 4.811346390279852e-08, -1.2721646407192716e-07, 1.9147616497224252e-07,
        1.2199212777733877e-07, -1.4737015727721774e-06, 3.512177220528171e-06, -4.531699150442932e-06,
        -1.9950043680377583e-06, 1.1767106674165384e-04, -4.867241758914939e-04, -8.670377917706433e-04,
        7.784965392000659e-03, 4.888051510033695e-03, -7.450578801283743e-02, -6.18489253141928e-02,
        4.774648292757104e-01, 1.283791670955125e-01);
  }
  // Each step adds a correction to its input, so small values keep their precision.
  V w = fma(size, excess, size);
  w = fma(w * -0.125f, w, w);
  return withSignOf(fma(w * -0.25f, w, w), x);
}

}  // namespace frit
