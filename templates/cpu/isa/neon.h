// NEON, which every AArch64 processor has.

#ifdef __aarch64__
#undef FRIT_ISA
#define FRIT_ISA Neon

// Runs the single or double form of an instruction. `operands` is a macro that takes the lanes' suffix.
#define FRIT_NEON_ASM(instruction, operands, ...)                                 \
  if constexpr (kIsSingle<V>) asm(instruction " " operands(".4s") : __VA_ARGS__); \
  if constexpr (!kIsSingle<V>) asm(instruction " " operands(".2d") : __VA_ARGS__)
#define FRIT_TWO(lanes) "%0" lanes ", %1" lanes
#define FRIT_THREE(lanes) FRIT_TWO(lanes) ", %2" lanes

namespace frit {

struct Neon : Portable {
  static constexpr bool kHasFma = true, kHasFloatOps = true, kHasHalves = true;

  template <class M>
  FRIT_INLINE static bool any(M mask) {
    vec<u64, 2> pairs;
    asm("umaxp %0.4s, %1.4s, %1.4s" : "=w"(pairs) : "w"(mask));
    return pairs[0];
  }

  template <class V>
  FRIT_INLINE static void keepInRegister(V& x) {
    asm("" : "+w"(x));
  }

  template <class V>
  FRIT_INLINE static V fma(V a, V b, V c) {
#if __has_builtin(__builtin_aarch64_fmav4sf)  // With it g++ multiplies by a lane, and needs no `dup`.
    if constexpr (kIsSingle<V>) return __builtin_aarch64_fmav4sf(a, b, c);
#endif
    FRIT_NEON_ASM("fmla", FRIT_THREE, "+w"(c) : "w"(a), "w"(b));
    return c;
  }

  template <class V>
  FRIT_INLINE static V sqrt(V x) {
    FRIT_NEON_ASM("fsqrt", FRIT_TWO, "=w"(x) : "w"(x));
    return x;
  }

  /// The low two bits of the mode: to even, down, up, to zero.
  template <int Mode, class V>
  FRIT_INLINE static V round(V x) {
    // clang-format off
    if constexpr (Mode % 4 == 0) { FRIT_NEON_ASM("frintn", FRIT_TWO, "=w"(x) : "w"(x)); }
    if constexpr (Mode % 4 == 1) { FRIT_NEON_ASM("frintm", FRIT_TWO, "=w"(x) : "w"(x)); }
    if constexpr (Mode % 4 == 2) { FRIT_NEON_ASM("frintp", FRIT_TWO, "=w"(x) : "w"(x)); }
    if constexpr (Mode % 4 == 3) { FRIT_NEON_ASM("frintz", FRIT_TWO, "=w"(x) : "w"(x)); }
    // clang-format on
    return x;
  }

  template <class V, class Half>
  FRIT_INLINE static V fromHalf(Half half) {
    vec<f32, 4> wide;
    asm("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(padded(half)));
    return part<V>(wide);
  }

  template <class Half, class V>
  FRIT_INLINE static Half toHalf(V x) {
    vec<u16, 8> half;
    asm("fcvtn %0.4h, %1.4s" : "=w"(half) : "w"(padded(x)));
    return part<Half>(half);
  }

#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
  template <class V>
  FRIT_INLINE static Unsigned<V> roundToBf16(V x) {
    Unsigned<V> rounded;
    asm("bfcvtn %0.4h, %1.4s\n\tshll %0.4s, %0.4h, 16" : "=w"(rounded) : "w"(x));
    return rounded;
  }
#endif
};

}  // namespace frit
#endif
