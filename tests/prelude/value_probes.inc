// Compiled as a kernel. Exposes each function on values under the name "FUNCTION TYPE".

namespace frit::FRIT_NAMESPACE {

using namespace test;

template <int W, class T, class R, class Function>
void applyToEach(Function function, const T* a, const T* b, R* result, long count) {
#pragma GCC unroll 1
  for (long i = 0; i < count; i += W) {
    store(result + i, function(load<vec<T, W>>(a + i), load<vec<T, W>>(b + i)));
    asm("");  // Keeps the scalar form scalar.
  }
}

template <class T, class R, class Function>
void probe(Width width, const T* a, const T* b, R* result, long count) {
  constexpr int half = kVectorBytes / 8;
  if (width == Width::Single) return applyToEach<1>(Function{}, a, b, result, count);
  if constexpr (sizeof(T) <= 4 && sizeof(R) <= 4) {
    if (width == Width::Whole) return applyToEach<2 * half>(Function{}, a, b, result, count);
  }
  applyToEach<half>(Function{}, a, b, result, count);
}

template <class T, class R, class Function>
void* addressOfProbe(Function) {
  return (void*)probe<T, R, Function>;
}

/// The widest mask that can go with V.
template <class V>
FRIT_INLINE V chooseLess(V a, V b) {
  if constexpr (kLanes<V> == 1) {
    return select(toMask<bool>(a < b), a, b);
  } else {
    using Mask = vec<typename IntegersOf<kVectorBytes / kLanes<V>>::Signed, kLanes<V>>;
    return select(toMask<Mask>(a < b), a, b);
  }
}

#define PROBE(name, T, R, ...) {name, addressOfProbe<T, R>([]<class V>(V a, V b) { return __VA_ARGS__; })},
#define UNARY(f, T) PROBE(#f " " #T, T, T, f(a))
#define BINARY(f, T) PROBE(#f " " #T, T, T, f(a, b))
#define FLOATS(FORM, f) FORM(f, f32) FORM(f, f64)
#define INTEGERS(FORM, f) FORM(f, i32) FORM(f, i64)
#define NUMBERS(FORM, f) FLOATS(FORM, f) INTEGERS(FORM, f)
#define CONVERT(T, R) PROBE("convert " #T " " #R, T, R, convert<vec<R, kLanes<V>>>(a))
#define NARROW(T, E) PROBE("convert " #T " " #E, T, E, narrow<E>(a))
#define WIDEN(E, R) {"convert " #E " " #R, (void*)widen<E, R>},
#define FMA(f, T) PROBE("fma " #T, T, T, fma(a, b, a))
#define SUM(f, T) PROBE("sum " #T, T, T, splat<V>(reduceLanes(a, [](V x, V y) { return add(x, y); })))
#define ANY(f, T) PROBE("anyLess " #T, T, T, select(any(a < b), add(iota<V>(), splat<V>(1)), V{}))

template <int W, class E, class R>
void widenEach(const E* from, R* to, long count) {
  for (long i = 0; i < count; i += W) {
    store(to + i, load<vec<R, W>>(from + i));
    asm("");
  }
}

template <class E, class R>
void widen(Width width, const E* from, const E*, R* to, long count) {
  if (width == Width::Single) widenEach<1>(from, to, count);
  if (width == Width::Half) widenEach<kVectorBytes / 8>(from, to, count);
  if (width == Width::Whole) widenEach<kVectorBytes / 4>(from, to, count);
}

extern "C" [[gnu::visibility("default")]] const NamedProbe* FRIT_KERNEL() {
  static const NamedProbe probes[] = {
    NUMBERS(UNARY, neg) NUMBERS(UNARY, abs) NUMBERS(BINARY, add) NUMBERS(BINARY, sub) NUMBERS(BINARY, mul)
    NUMBERS(BINARY, div) NUMBERS(BINARY, rem) NUMBERS(BINARY, min) NUMBERS(BINARY, max) NUMBERS(BINARY, pow)
    INTEGERS(UNARY, bitNot) INTEGERS(BINARY, shiftLeft) INTEGERS(BINARY, shiftRight)
    FLOATS(UNARY, sqrt) FLOATS(UNARY, floor) FLOATS(UNARY, ceil) FLOATS(UNARY, round) FLOATS(UNARY, trunc)
    FLOATS(BINARY, copySign) FLOATS(FMA, fma)
    NUMBERS(BINARY, chooseLess) NUMBERS(SUM, sum) NUMBERS(ANY, anyLess)

    CONVERT(i32, i64) CONVERT(i32, f32) CONVERT(i32, f64) CONVERT(i64, i32) CONVERT(i64, f32) CONVERT(i64, f64)
    CONVERT(f32, i32) CONVERT(f32, i64) CONVERT(f32, f64) CONVERT(f64, i32) CONVERT(f64, i64) CONVERT(f64, f32)
    NARROW(f32, f16) NARROW(f32, bf16) NARROW(i32, i8) NARROW(i32, u8) NARROW(i32, i16)
    WIDEN(f16, f32) WIDEN(bf16, f32) WIDEN(i8, i32) WIDEN(u8, i32) WIDEN(i16, i32) WIDEN(b8, i32)

    FLOATS(UNARY, exp) FLOATS(UNARY, log) FLOATS(UNARY, tanh) FLOATS(UNARY, sigmoid) FLOATS(UNARY, erf)
    FLOATS(UNARY, gelu) FLOATS(UNARY, exp2) FLOATS(UNARY, expm1) FLOATS(UNARY, log2) FLOATS(UNARY, log10)
    FLOATS(UNARY, log1p) FLOATS(UNARY, sin) FLOATS(UNARY, cos) FLOATS(UNARY, tan) FLOATS(UNARY, asin)
    FLOATS(UNARY, acos) FLOATS(UNARY, atan) FLOATS(UNARY, sinh) FLOATS(UNARY, cosh) FLOATS(UNARY, asinh)
    FLOATS(UNARY, acosh) FLOATS(UNARY, atanh) FLOATS(UNARY, erfc) FLOATS(UNARY, lgamma)
    FLOATS(BINARY, atan2) FLOATS(BINARY, hypot)
    {}};
  return probes;
}

}  // namespace frit::FRIT_NAMESPACE
