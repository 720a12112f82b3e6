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

/// A NaN in x is kept, and one in the limit is ignored.
template <class V>
FRIT_INLINE V atMost(V x, V limit) {
  if constexpr (kIsFloat<V> && sizeof(V) >= 16) return Isa::atMost(x, limit);
  return limit < x ? limit : x;
}

template <class V>
FRIT_INLINE V atLeast(V x, V limit) {
  if constexpr (kIsFloat<V> && sizeof(V) >= 16) return Isa::atLeast(x, limit);
  return x < limit ? limit : x;
}

/// x, but NaN (all bits set) where `other` is NaN. Free when `other` is a constant.
template <class V>
FRIT_INLINE V withNanOf(V x, V other) {
  if constexpr (!kIsFloat<V>) {
    return x;
  } else if constexpr (kLanes<V> == 1) {
    return other != other ? fromBits<V>(-1) : x;
  } else {
    return Isa::withNanOf(x, other);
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

constexpr bool kHasFma = Isa::kHasFma;

/// a * b + c, rounded once if kHasFma and twice if not.
template <class V>
FRIT_INLINE V fma(V a, V b, V c) {
  // clang-format off
  if constexpr (!kIsFloat<V>) return add(mul(a, b), c);
  else if constexpr (!kHasFma) return a * b + c;
  else if constexpr (Isa::kHasFloatOps && sizeof(V) >= 16) return Isa::fma(a, b, c);
  else if constexpr (kIsSingle<V>) return eachLane([](auto... x) { return __builtin_fmaf(x...); }, a, b, c);
  else return eachLane([](auto... x) { return __builtin_fma(x...); }, a, b, c);
  // clang-format on
}

template <class V>
FRIT_INLINE V sqrt(V x) {
  if constexpr (Isa::kHasFloatOps && sizeof(V) >= 16) {
    return Isa::sqrt(x);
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
  if constexpr (Isa::kHasFloatOps && sizeof(V) >= 16) {
    return Isa::round<Mode>(x);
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
  } else if constexpr (Isa::kHasHalves) {
    return Isa::fromHalf<V>(half);
  } else {
    auto bits = resize<Unsigned<V>>(half);
    V size = V((bits & 0x7fff) << 13) * 0x1p112f;
    return V(bitsOf(size) | (Unsigned<V>(size > 65504.f) & 0x7f800000) | (bits & 0x8000) << 16);
  }
}

/// The bits of x as an f16. Unless the instruction set has halves, x must be representable.
template <class V>
FRIT_INLINE vec<u16, kLanes<V>> toHalf(V x) {
  using Half = vec<u16, kLanes<V>>;
  if constexpr (kLanes<V> == 1) {
    return toHalf(vec<f32, 4>{x})[0];
  } else if constexpr (Isa::kHasHalves) {
    return Isa::toHalf<Half>(x);
  } else {
    return resize<Half>((bitsOf(x * 0x1p-112f) >> 13 & 0x7fff) | (bitsOf(x) >> 16 & 0x8000));
  }
}

/// Rounds (ties to even) or wraps x to a value that the element type E can hold.
template <class E, class V>
FRIT_INLINE V narrow(V x) {
  if constexpr (__is_same(E, bf16) && sizeof(V) >= 16) {
    return V(Isa::roundToBf16(x) & 0xffff0000);
  } else if constexpr (__is_same(E, bf16)) {
    const auto rounded = bitsOf(x) + 0x7fff + (bitsOf(x) >> 16 & 1);
    return FRIT_BITS(V, bitsOf(withNanOf(FRIT_BITS(V, rounded), x)) & 0xffff0000);
  } else if constexpr (__is_same(E, f16) && Isa::kHasHalves) {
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
