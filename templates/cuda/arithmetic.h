// The types and the scalar functions that kernel bodies use. NVRTC makes every function a device function.

namespace frit {

using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i16 = short;
using u32 = unsigned;
using i32 = int;
using u64 = unsigned long long;
using i64 = long long;
using f32 = float;
using f64 = double;

// clang-format off
struct b8 { u8 bits; };
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class A, class B> constexpr bool kSame = false;
template <class A> constexpr bool kSame<A, A> = true;
template <class T> constexpr bool kIsFloat = kSame<T, f32> || kSame<T, f64>;

template <class T> T fromBits(u64 bits) {
  if constexpr (kSame<T, f32>) return __uint_as_float(u32(bits));
  else return __longlong_as_double(i64(bits));
}

#ifdef __CUDA_ARCH__
inline f32 fromHalf(u16 bits) { f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
inline u16 toHalf(f32 x) { u16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
inline f32 roughInverse(f32 x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }  // within 1 ULP
#endif

/// The float32 bits of the nearest bfloat16. Converting a pair with 0 gives them in one fast instruction.
inline u32 roundToBFloat(f32 x) {
  u32 bits = __float_as_uint(x);
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x), "f"(0.0f));
  return bits;
#else
  return x != x ? 0x7fff0000 : (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
#endif
}

/// The value of an element.
inline bool widen(b8 x) { return x.bits != 0; }
inline f32 widen(f16 x) { return fromHalf(x.bits); }
inline f32 widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
template <class E> auto widen(E x) { return +x; }

/// The element for a value, rounded (ties to even) or wrapped.
template <class E, class T> E element(T x) {
  if constexpr (kSame<E, b8>) return {u8(x)};
  else if constexpr (kSame<E, f16>) return {toHalf(x)};
  else if constexpr (kSame<E, bf16>) return {u16(roundToBFloat(x) >> 16)};
  else return E(x);
}
template <class E, class T> T narrow(T x) {
  if constexpr (kSame<E, bf16>) return __uint_as_float(roundToBFloat(x));
  else return widen(element<E>(x));
}

/// As on x86, a float that does not fit an integer becomes the least one.
template <class To, class From> To convert(From x) {
  if constexpr (kIsFloat<From> && (kSame<To, i32> || kSame<To, i64>)) {
    constexpr To least = To(1ull << (8 * sizeof(To) - 1));
    return x > From(least) && x < -From(least) ? To(x) : least;
  } else {
    return To(x);
  }
}

template <class T> T select(bool condition, T a, T b) { return condition ? a : b; }

// Integers wrap, so they are computed unsigned.
inline u32 wrapping(i32 x) { return x; }
inline u64 wrapping(i64 x) { return x; }
template <class T> T wrapping(T x) { return x; }
template <class T> T add(T a, T b) { return wrapping(a) + wrapping(b); }
template <class T> T sub(T a, T b) { return wrapping(a) - wrapping(b); }
template <class T> T mul(T a, T b) { return wrapping(a) * wrapping(b); }
template <class T> T neg(T x) { return 0 - wrapping(x); }
template <class T> T abs(T x) { return x < 0 ? neg(x) : x; }
template <class T> T div(T a, T b) { return b == 0 || b == -1 ? mul(a, b) : a / b; }
template <class T> T rem(T a, T b) { return b == 0 || b == -1 ? 0 : a % b; }
template <class T> T fma(T a, T b, T c) { return add(mul(a, b), c); }
template <class T> T min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> T max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> T bitNot(T x) { return ~x; }
inline bool bitNot(bool x) { return !x; }
template <class T> T shiftLeft(T x, T by) { return wrapping(by) < 8 * sizeof(T) ? wrapping(x) << by : 0; }
template <class T> T shiftRight(T x, T by) { return x >> (wrapping(by) < 8 * sizeof(T) ? by : 8 * sizeof(T) - 1); }

template <class T> T pow(T base, T exponent) {
  T result = exponent >= 0 || base == 1 || base == -1 ? 1 : 0;
  for (auto bits = wrapping(exponent); bits != 0; bits >>= 1, base = mul(base, base)) {
    if (bits & 1) result = mul(result, base);
  }
  return result;
}

// Floats use CUDA's accurate math library.
#define FRIT_UNARY(name, library) \
  inline f32 name(f32 x) { return ::library##f(x); } \
  inline f64 name(f64 x) { return ::library(x); }
#define FRIT_BINARY(name, library) \
  inline f32 name(f32 a, f32 b) { return ::library##f(a, b); } \
  inline f64 name(f64 a, f64 b) { return ::library(a, b); }
FRIT_UNARY(abs, fabs) FRIT_UNARY(sqrt, sqrt) FRIT_UNARY(floor, floor) FRIT_UNARY(ceil, ceil)
FRIT_UNARY(round, rint) FRIT_UNARY(trunc, trunc) FRIT_UNARY(exp, exp) FRIT_UNARY(exp2, exp2)
FRIT_UNARY(expm1, expm1) FRIT_UNARY(log, log) FRIT_UNARY(log2, log2) FRIT_UNARY(log10, log10)
FRIT_UNARY(log1p, log1p) FRIT_UNARY(sin, sin) FRIT_UNARY(cos, cos) FRIT_UNARY(tan, tan)
FRIT_UNARY(asin, asin) FRIT_UNARY(acos, acos) FRIT_UNARY(atan, atan) FRIT_UNARY(sinh, sinh)
FRIT_UNARY(cosh, cosh) FRIT_UNARY(tanh, tanh) FRIT_UNARY(asinh, asinh) FRIT_UNARY(acosh, acosh)
FRIT_UNARY(atanh, atanh) FRIT_UNARY(erf, erf) FRIT_UNARY(erfc, erfc) FRIT_UNARY(lgamma, lgamma)
FRIT_BINARY(rem, fmod) FRIT_BINARY(pow, pow) FRIT_BINARY(atan2, atan2) FRIT_BINARY(hypot, hypot)
FRIT_BINARY(copySign, copysign)
inline f32 fma(f32 a, f32 b, f32 c) { return ::fmaf(a, b, c); }
inline f64 fma(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }

/// For a divisor from 1 to 2, one correction does what a full division needs a branch for.
inline f64 divideByModest(f64 a, f64 b) { return a / b; }
inline f32 divideByModest(f32 a, f32 b) {
  const f32 inverse = roughInverse(b), guess = a * inverse;
  return fma(fma(-b, guess, a), inverse, guess);
}

template <class T> T sigmoid(T x) {
  const T small = exp(-abs(x));
  return divideByModest(x < 0 ? small : T(1), 1 + small);
}
template <class T> T gelu(T x) { return T(0.5) * x * (1 + erf(x * T(0.7071067811865476))); }

// What reductions combine with. Their order is open, and so is which of two zeros is the least.
struct Add { template <class T> T operator()(T a, T b) const { return add(a, b); } };
struct Mul { template <class T> T operator()(T a, T b) const { return mul(a, b); } };
struct Min {
  template <class T> T operator()(T a, T b) const { return min(a, b); }
#if __CUDA_ARCH__ >= 800
  f32 operator()(f32 a, f32 b) const { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif
};
struct Max {
  template <class T> T operator()(T a, T b) const { return max(a, b); }
#if __CUDA_ARCH__ >= 800
  f32 operator()(f32 a, f32 b) const { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif
};
struct And { template <class T> T operator()(T a, T b) const { return a & b; } };
struct Or { template <class T> T operator()(T a, T b) const { return a | b; } };
// clang-format on

}  // namespace frit
