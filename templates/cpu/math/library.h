// The functions that are not inline. They call glibc's vector library where it has them, and otherwise the C
// library for each lane. FRIT_LIBMVEC is glibc's minor version, and is undefined without that library.

namespace frit {

using Singles = vec<f32, kVectorBytes / 4>;
using Doubles = vec<f64, kVectorBytes / 8>;

#define FRIT_LIBM(name)                                                                 \
  template <class V, class... More>                                                     \
  FRIT_INLINE V name(V x, More... more) {                                               \
    if constexpr (kIsSingle<V>) {                                                       \
      return eachLane([](auto... a) { return __builtin_##name##f(a...); }, x, more...); \
    } else {                                                                            \
      return eachLane([](auto... a) { return __builtin_##name(a...); }, x, more...);    \
    }                                                                                   \
  }

// Scalars take the vector route too, so that a value's bits do not depend on how its loop was vectorised.
#define FRIT_VECTOR_1(name)                                                     \
  [[gnu::const]] Singles name##Whole(Singles) asm(FRIT_SINGLES "v_" #name "f"); \
  [[gnu::const]] Doubles name##Whole(Doubles) asm(FRIT_DOUBLES "v_" #name);     \
  template <class V>                                                            \
  FRIT_INLINE V name(V x) {                                                     \
    return part<V>(name##Whole(whole(x)));                                      \
  }
#define FRIT_VECTOR_2(name)                                                               \
  [[gnu::const]] Singles name##Whole(Singles, Singles) asm(FRIT_SINGLES "vv_" #name "f"); \
  [[gnu::const]] Doubles name##Whole(Doubles, Doubles) asm(FRIT_DOUBLES "vv_" #name);     \
  template <class V>                                                                      \
  FRIT_INLINE V name(V x, V y) {                                                          \
    return part<V>(name##Whole(whole(x), whole(y)));                                      \
  }

#ifdef FRIT_LIBMVEC
#define FRIT_SINCE_22(name, operands) FRIT_VECTOR_##operands(name)
#else
#define FRIT_SINCE_22(name, operands) FRIT_LIBM(name)
#endif
#if FRIT_LIBMVEC >= 35
#define FRIT_SINCE_35(name, operands) FRIT_VECTOR_##operands(name)
#else
#define FRIT_SINCE_35(name, operands) FRIT_LIBM(name)
#endif

namespace library {

FRIT_SINCE_22(pow, 2)

// lgamma itself writes a global variable, which threads would race for.
f32 lgammaWithSign(f32, int*) asm("lgammaf_r");
f64 lgammaWithSign(f64, int*) asm("lgamma_r");

}  // namespace library

FRIT_SINCE_22(sin, 1)
FRIT_SINCE_22(cos, 1)
FRIT_SINCE_35(tan, 1)
FRIT_SINCE_35(asin, 1)
FRIT_SINCE_35(acos, 1)
FRIT_SINCE_35(atan, 1)
FRIT_SINCE_35(sinh, 1)
FRIT_SINCE_35(cosh, 1)
FRIT_SINCE_35(asinh, 1)
FRIT_SINCE_35(acosh, 1)
FRIT_SINCE_35(atanh, 1)
FRIT_SINCE_35(exp2, 1)
FRIT_SINCE_35(expm1, 1)
FRIT_SINCE_35(log2, 1)
FRIT_SINCE_35(log10, 1)
FRIT_SINCE_35(log1p, 1)
FRIT_SINCE_35(erfc, 1)
FRIT_SINCE_35(atan2, 2)
FRIT_SINCE_35(hypot, 2)

template <class V>
FRIT_INLINE V lgamma(V x) {
  int sign;
  return eachLane([&](Lane<V> lane) { return library::lgammaWithSign(lane, &sign); }, x);
}

/// For integers, a negative exponent gives 1 / x^-n, truncated.
template <class V>
FRIT_INLINE V pow(V x, V exponent) {
  if constexpr (kIsFloat<V>) {
    return library::pow(x, exponent);
  } else {
    V result = select((exponent < 0) & (abs(x) != 1), V{}, splat<V>(1));
    for (V rest = select(exponent < 0, exponent & 1, exponent); any(rest != 0); rest >>= 1) {
      result = select((rest & 1) != 0, mul(result, x), result);
      x = mul(x, x);
    }
    return result;
  }
}

}  // namespace frit
