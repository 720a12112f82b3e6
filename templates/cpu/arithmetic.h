// Exact operations on values. Follows simd.h.

namespace frit {

template <class V>
FRIT_INLINE Unsigned<V> bitsOf(V x) {
  return FRIT_BITS(Unsigned<V>, x);
}

template <class V>
constexpr Lane<Unsigned<V>> kSignBit = 1ull << (8 * sizeof(Lane<V>) - 1);

// Integers wrap, so they are computed unsigned.
#define FRIT_WRAPPING(name, op)         \
  template <class V>                    \
  FRIT_INLINE V name(V a, V b) {        \
    if constexpr (kIsFloat<V>) {        \
      return a op b;                    \
    } else {                            \
      return V(bitsOf(a) op bitsOf(b)); \
    }                                   \
  }
FRIT_WRAPPING(add, +)
FRIT_WRAPPING(sub, -)
FRIT_WRAPPING(mul, *)

template <class V>
FRIT_INLINE V neg(V x) {
  if constexpr (kIsFloat<V>) {
    return -x;
  } else {
    return V(-bitsOf(x));
  }
}

/// A divisor that cannot trap: 1 in place of 0 and -1.
template <class V>
FRIT_INLINE V safeDivisor(V x) {
  return select(bitsOf(x) + 1 < 2, splat<V>(1), x);
}

template <class V>
FRIT_INLINE V div(V a, V b) {
  if constexpr (kIsFloat<V>) {
    return a / b;
  } else {
    return select(b == 0, V{}, select(b == -1, neg(a), a / safeDivisor(b)));
  }
}

template <class V>
FRIT_INLINE V rem(V a, V b) {
  if constexpr (kIsSingle<V>) {
    return eachLane([](f32 x, f32 y) { return __builtin_fmodf(x, y); }, a, b);
  } else if constexpr (kIsFloat<V>) {
    return eachLane([](f64 x, f64 y) { return __builtin_fmod(x, y); }, a, b);
  } else {
    return a % safeDivisor(b);
  }
}

template <class V>
FRIT_INLINE V abs(V x) {
  if constexpr (kIsFloat<V>) {
    return FRIT_BITS(V, bitsOf(x) & ~kSignBit<V>);
  } else {
    return x < 0 ? neg(x) : x;
  }
}

template <class V>
FRIT_INLINE V copySign(V magnitude, V sign) {
  return FRIT_BITS(V, (bitsOf(magnitude) & ~kSignBit<V>) | (bitsOf(sign) & kSignBit<V>));
}

template <class V>
FRIT_INLINE V bitNot(V x) {
  if constexpr (__is_same(V, bool)) {
    return !x;
  } else {
    return ~x;
  }
}

template <class V>
FRIT_INLINE V shiftLeft(V x, V count) {
  constexpr Lane<Unsigned<V>> last = 8 * sizeof(Lane<V>) - 1;
  return select(bitsOf(count) > last, V{}, V(bitsOf(x) << (bitsOf(count) & last)));
}

template <class V>
FRIT_INLINE V shiftRight(V x, V count) {
  constexpr Lane<Unsigned<V>> last = 8 * sizeof(Lane<V>) - 1;
  return x >> select(bitsOf(count) > last, splat<V>(last), count);
}

// Sets `result` by the single or double form of an AVX instruction.
#if FRIT_AVX
#define FRIT_FLOAT_ASM(instruction, operands, result, ...)        \
  if constexpr (kIsSingle<V>) {                                   \
    asm(instruction "ps " operands : "=v"(result) : __VA_ARGS__); \
  } else {                                                        \
    asm(instruction "pd " operands : "=v"(result) : __VA_ARGS__); \
  }
#else
#define FRIT_FLOAT_ASM(...)  // clang checks operands even in a discarded branch.
#endif

/// One instruction on x86. A NaN in x is kept, and one in the limit is ignored.
template <class V>
FRIT_INLINE V atMost(V x, V limit) {
  if constexpr (FRIT_AVX && kIsFloat<V> && sizeof(V) >= 16) {
    V result;
    FRIT_FLOAT_ASM("vmin", "%1, %2, %0", result, "v"(x), "v"(limit))
    return result;
  } else {
    return limit < x ? limit : x;
  }
}

template <class V>
FRIT_INLINE V atLeast(V x, V limit) {
  if constexpr (FRIT_AVX && kIsFloat<V> && sizeof(V) >= 16) {
    V result;
    FRIT_FLOAT_ASM("vmax", "%1, %2, %0", result, "v"(x), "v"(limit))
    return result;
  } else {
    return x < limit ? limit : x;
  }
}

/// x, but NaN (all bits set) where `other` is NaN. Free when `other` is a constant.
template <class V>
FRIT_INLINE V withNanOf(V x, V other) {
  if constexpr (!kIsFloat<V>) {
    return x;
  } else if constexpr (kLanes<V> == 1) {
    return other != other ? fromBits<V>(-1) : x;
  } else if constexpr (FRIT_AVX == 512) {
    return other == other ? x : V(Signed<V>{} - 1);
  } else {
    return V(Signed<V>(x) | Signed<V>(other != other));
  }
}

/// A constant operand is best passed second.
template <class V>
FRIT_INLINE V min(V a, V b) {
  return withNanOf(atMost(a, b), b);
}

template <class V>
FRIT_INLINE V max(V a, V b) {
  return withNanOf(atLeast(a, b), b);
}

#if FRIT_AVX || defined(__ARM_FEATURE_FMA)
constexpr bool kHasFma = true;
#else
constexpr bool kHasFma = false;
#endif

/// a * b + c, rounded once if kHasFma and twice if not.
template <class V>
FRIT_INLINE V fma(V a, V b, V c) {
  // clang-format off
  if constexpr (!kIsFloat<V>) return add(mul(a, b), c);
  else if constexpr (!kHasFma) return a * b + c;
#if FRIT_AVX == 512
  else if constexpr (sizeof(V) == 64 && kIsSingle<V>) return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
  else if constexpr (sizeof(V) == 64) return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4);
#endif
#if FRIT_AVX
  else if constexpr (sizeof(V) == 32 && kIsSingle<V>) return __builtin_ia32_vfmaddps256(a, b, c);
  else if constexpr (sizeof(V) == 32) return __builtin_ia32_vfmaddpd256(a, b, c);
  else if constexpr (sizeof(V) == 16 && kIsSingle<V>) return __builtin_ia32_vfmaddps(a, b, c);
  else if constexpr (sizeof(V) == 16) return __builtin_ia32_vfmaddpd(a, b, c);
#endif
  else if constexpr (kIsSingle<V>) return eachLane([](auto... x) { return __builtin_fmaf(x...); }, a, b, c);
  else return eachLane([](auto... x) { return __builtin_fma(x...); }, a, b, c);
  // clang-format on
}

template <class V>
FRIT_INLINE V sqrt(V x) {
  if constexpr (FRIT_AVX && sizeof(V) >= 16) {
    V result;
    FRIT_FLOAT_ASM("vsqrt", "%1, %0", result, FRIT_SOURCE(x))
    return result;
  } else if constexpr (kIsSingle<V>) {
    return eachLane([](f32 lane) { return __builtin_sqrtf(lane); }, x);
  } else {
    return eachLane([](f64 lane) { return __builtin_sqrt(lane); }, x);
  }
}

/// Numbered as x86 does, with the flag that silences the inexact exception.
enum Rounding { kToEven = 8, kDown, kUp, kToZero };

template <Rounding Mode, class V>
FRIT_INLINE V roundTo(V x) {
  if constexpr (FRIT_AVX == 512 && sizeof(V) >= 16) {
    V result;
    FRIT_FLOAT_ASM("vrndscale", "%2, %1, %0", result, "v"(x), "n"(int(Mode)))
    return result;
  } else if constexpr (FRIT_AVX && sizeof(V) >= 16) {
    V result;
    FRIT_FLOAT_ASM("vround", "%2, %1, %0", result, "v"(x), "n"(int(Mode)))
    return result;
  } else {
    constexpr Lane<V> integral = kIsSingle<V> ? 0x1p23f : 0x1p52f;  // From here on there are no fractions.
    V size = abs(x);
    V result = copySign(select(size < integral, size + integral - integral, size), x);
    if constexpr (Mode == kDown) result = select(result > x, result - 1, result);
    if constexpr (Mode == kUp) result = select(result < x, result + 1, result);
    if constexpr (Mode == kToZero) result = select(abs(result) > size, abs(result) - 1, result);
    return copySign(result, x);
  }
}

// clang-format off
template <class V> FRIT_INLINE V round(V x) { return roundTo<kToEven>(x); }
template <class V> FRIT_INLINE V floor(V x) { return roundTo<kDown>(x); }
template <class V> FRIT_INLINE V ceil(V x) { return roundTo<kUp>(x); }
template <class V> FRIT_INLINE V trunc(V x) { return roundTo<kToZero>(x); }
// clang-format on

/// The bits of an f16 as f32.
template <class V>
FRIT_INLINE V fromHalf(vec<u16, kLanes<V>> half) {
  if constexpr (kLanes<V> == 1) {
    return fromHalf<vec<f32, 4>>(vec<u16, 4>{half})[0];
  } else {
#if FRIT_AVX
    V result;
    asm("vcvtph2ps %1, %0" : "=v"(result) : "v"(padded(half)));
    return result;
#else
    auto bits = resize<Unsigned<V>>(half);
    V size = V((bits & 0x7fff) << 13) * 0x1p112f;
    return V(bitsOf(size) | (Unsigned<V>(size > 65504.f) & 0x7f800000) | (bits & 0x8000) << 16);
#endif
  }
}

/// The bits of x as an f16. Only AVX rounds here; elsewhere x must be representable.
template <class V>
FRIT_INLINE vec<u16, kLanes<V>> toHalf(V x) {
  using Half = vec<u16, kLanes<V>>;
  if constexpr (kLanes<V> == 1) {
    return toHalf(vec<f32, 4>{x})[0];
  } else {
#if FRIT_AVX
    decltype(padded(Half{})) result;
    asm("vcvtps2ph $8, %1, %0" : "=v"(result) : "v"(x));
    return part<Half>(result);
#else
    return resize<Half>((bitsOf(x * 0x1p-112f) >> 13 & 0x7fff) | (bitsOf(x) >> 16 & 0x8000));
#endif
  }
}

/// Rounds (ties to even) or wraps x to a value that the element type E can hold.
template <class E, class V>
FRIT_INLINE V narrow(V x) {
  if constexpr (__is_same(E, bf16)) {
    auto bits = bitsOf(x);
    auto rounded = bits + 0x7fff + (bits >> 16 & 1);
    if constexpr (FRIT_AVX == 512 && sizeof(V) >= 16) {  // Masks save three instructions.
      u16 odd, ordered;
      auto half = splat<Unsigned<V>>(0x7fff);
      asm("vptestmd %2, %1, %0" : "=k"(odd) : "v"(bits), "v"(splat<Unsigned<V>>(0x10000)));
      asm("vpblendmd %2, %1, %0%{%3%}" : "=v"(half) : "v"(half), "v"(half + 1), "Yk"(odd));
      asm("vcmpordps %1, %1, %0" : "=k"(ordered) : "v"(x));
      rounded = splat<Unsigned<V>>(-1);
      asm("vpaddd %2, %1, %0%{%3%}" : "+v"(rounded) : "v"(bits), "v"(half), "Yk"(ordered));
    } else {
      rounded = bitsOf(withNanOf(FRIT_BITS(V, rounded), x));
    }
    return FRIT_BITS(V, rounded & 0xffff0000);
  } else if constexpr (__is_same(E, f16) && FRIT_AVX) {
    return fromHalf<V>(toHalf(x));
  } else if constexpr (__is_same(E, f16)) {
    // Adding a number 2^13 times as large drops the 13 bits that f16 lacks.
    V size = abs(x);
    V large = atLeast(FRIT_BITS(V, bitsOf(x) & 0x7f800000), splat<V>(0x1p-14f)) * 0x1p13f;
    return copySign(select(size >= 65520.f, splat<V>(__builtin_inff()), size + large - large), x);
  } else if constexpr (__is_same(E, u8)) {
    return x & 0xff;
  } else {
    constexpr int spare = 32 - 8 * sizeof(E);
    return V(bitsOf(x) << spare) >> spare;
  }
}

}  // namespace frit
