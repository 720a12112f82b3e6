// erf |x| = 1 - (1 - w)^4, where w is a polynomial in |x|. The fourth root of erfc falls gently enough for
// one polynomial to cover the whole range, with no exponential or division.
// needs: math/common.h

namespace frit {

template <class V>
FRIT_INLINE V erf(V x) {
  V size = atMost(abs(x), (kIsSingle<V> ? 4 : 6) - V{});
  V w;
  if constexpr (kIsSingle<V>) {
    w = longPolynomial(size, /*fit erf32*/ -2.715453e-06f, 3.5523914e-05f, -1.2721398e-04f, -2.2962276e-04f,
                       1.98338e-03f, 1.1844175e-03f, -1.860852e-02f, -1.5466029e-02f, 1.1936647e-01f);
  } else {
    w = longPolynomial(
        size, /*fit erf64*/ 5.03875494019138e-17, -2.828298111206159e-15, 7.402565026795236e-14,
        -1.1991462437522405e-12, 1.3452556085615387e-11, -1.1074747698659022e-10, 6.908335374911506e-10,
        -3.312536137553799e-09, 1.21245023894989e-08, -3.209260921498885e-08, 4.8566796305415505e-08,
        2.9135160644969665e-08, -3.662777458033948e-07, 8.753243578456982e-07, -1.1301750167842354e-06,
        -5.009478854819371e-07, 2.941913427005212e-05, -1.2168169493612013e-04, -2.167592170092233e-04,
        1.946241289038901e-03, 1.2220128878235113e-03, -1.8626447004359708e-02, -1.5462231328475273e-02,
        1.1936620731892546e-01);
  }
  constexpr Lane<V> slope = 0.28209479177387814;  // 1 / (2 sqrt pi)
  w = fma(size, slope - V{}, size * size * w);
  // 1 - (1 - w)^2, twice, in a form that keeps small values exact.
  w = fma(-w, w, w + w);
  return withSignOf(fma(-w, w, w + w), x);
}

}  // namespace frit
