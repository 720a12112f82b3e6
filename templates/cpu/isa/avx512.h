// AVX-512, as Skylake's servers and all later processors with it have it.

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__) && \
    defined(__FMA__) && defined(__F16C__)
#undef FRIT_ISA
#undef FRIT_SINGLES
#undef FRIT_DOUBLES
#define FRIT_ISA Avx512
#define FRIT_SINGLES "_ZGVeN16"
#define FRIT_DOUBLES "_ZGVeN8"

// Runs the form of vmovdqu that masks the lanes of S.
#define FRIT_MASKED_MOVE(operands, ...)                                       \
  if constexpr (sizeof(Lane<S>) == 1) asm("vmovdqu8 " operands __VA_ARGS__);  \
  if constexpr (sizeof(Lane<S>) == 2) asm("vmovdqu16 " operands __VA_ARGS__); \
  if constexpr (sizeof(Lane<S>) == 4) asm("vmovdqu32 " operands __VA_ARGS__); \
  if constexpr (sizeof(Lane<S>) == 8) asm("vmovdqu64 " operands __VA_ARGS__);

namespace frit {

struct Avx512 : Avx2 {
  static constexpr int kVectorBytes = 64;
  static constexpr bool kHasBitMasks = true, kHasSplitRegisters = false;
  static constexpr int kMinMaskedBytes = 1;

#ifndef __clang__
  template <class To, class V>
  FRIT_INLINE static To truncate(V x) {
    constexpr int from = sizeof(Lane<V>), to = sizeof(Lane<To>);
    decltype(padded(To{})) packed;
    if constexpr (from == 4 && to == 1) asm("vpmovdb %1, %0" : "=v"(packed) : "v"(x));
    if constexpr (from == 4 && to == 2) asm("vpmovdw %1, %0" : "=v"(packed) : "v"(x));
    if constexpr (from == 8 && to == 1) asm("vpmovqb %1, %0" : "=v"(packed) : "v"(x));
    if constexpr (from == 8 && to == 4) asm("vpmovqd %1, %0" : "=v"(packed) : "v"(x));
    return part<To>(packed);
  }
#endif

  /// A bit for each lane.
  template <class M>
  FRIT_INLINE static u16 laneBits(M mask) {
    if constexpr (sizeof(Lane<M>) == 8) {
      return u8(__builtin_ia32_cvtq2mask512(vec<long long, 8>(mask)));
    } else if constexpr (sizeof(M) == 64) {
      return __builtin_ia32_cvtd2mask512(vec<i32, 16>(mask));
    } else {
      return u8(__builtin_ia32_cvtd2mask256(vec<i32, 8>(mask)));
    }
  }

  template <class M>
  FRIT_INLINE static bool any(M mask) {
    if constexpr (sizeof(M) == 64) return __builtin_ia32_cvtd2mask512(vec<i32, 16>(mask));
    if constexpr (sizeof(M) < 64) return Avx2::any(mask);
  }

  template <class V>
  FRIT_INLINE static V withNanOf(V x, V other) {
    return other == other ? x : V(Signed<V>{} - 1);
  }

  /// Masks save three instructions.
  template <class V>
  FRIT_INLINE static Unsigned<V> roundToBf16(V x) {
    u16 odd, ordered;
    auto half = splat<Unsigned<V>>(0x7fff), rounded = splat<Unsigned<V>>(-1);
    asm("vptestmd %2, %1, %0" : "=k"(odd) : "v"(x), "v"(splat<Unsigned<V>>(0x10000)));
    asm("vpblendmd %2, %1, %0%{%3%}" : "=v"(half) : "v"(half), "v"(half + 1), "Yk"(odd));
    asm("vcmpordps %1, %1, %0" : "=k"(ordered) : "v"(x));
    asm("vpaddd %2, %1, %0%{%3%}" : "+v"(rounded) : "v"(x), "v"(half), "Yk"(ordered));
    return rounded;
  }

  template <int Mode, class V>
  FRIT_INLINE static V round(V x) {
    FRIT_FLOAT_ASM("vrndscale", "%2, %1, %0", "v"(x), "n"(Mode));
  }

  template <class V>
  FRIT_INLINE static V fma(V a, V b, V c) {
    if constexpr (sizeof(V) == 64 && kIsSingle<V>) return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4);
    if constexpr (sizeof(V) == 64 && !kIsSingle<V>) return __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4);
    if constexpr (sizeof(V) < 64) return Avx2::fma(a, b, c);
  }

  template <class S>
  FRIT_INLINE static S loadLanes(const void* p, u16 lanes) {
    decltype(padded(S{})) stored;
    FRIT_MASKED_MOVE("%1, %0%{%2%}%{z%}", : "=v"(stored) : "m"(FRIT_AT(S, p)), "Yk"(lanes))
    return part<S>(stored);
  }

  template <class S>
  FRIT_INLINE static void storeLanes(void* p, S x, u16 lanes) {
    FRIT_MASKED_MOVE("%1, %0%{%2%}", : "+m"(FRIT_AT(S, p)) : "v"(padded(x)), "Yk"(lanes))
  }

  template <class S, class M>
  FRIT_INLINE static S loadMasked(const void* p, M mask) {
    return loadLanes<S>(p, laneBits(mask));
  }

  template <class S, class O, class M>
  FRIT_INLINE static S gather(const void* p, O offsets, M mask) {
    S stored{};
    u16 lanes = laneBits(mask);
    FRIT_GATHER("(%2,%3,%c4), %0%{%1%}",
                : "+&v"(stored), "+Yk"(lanes)
                : "r"(p), "v"(offsets), "n"(size)
                : "memory")
    return stored;
  }
};

}  // namespace frit
#endif
