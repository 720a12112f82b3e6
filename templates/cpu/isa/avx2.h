// AVX2, with FMA and F16C.

#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#undef FRIT_ISA
#undef FRIT_SINGLES
#undef FRIT_DOUBLES
#define FRIT_ISA Avx2
#define FRIT_SINGLES "_ZGVdN8"
#define FRIT_DOUBLES "_ZGVdN4"

// Returns the result of the single or double form of an instruction.
#define FRIT_FLOAT_ASM(instruction, operands, ...)                                           \
  V result;                                                                                  \
  if constexpr (kIsSingle<V>) asm(instruction "ps " operands : "=v"(result) : __VA_ARGS__);  \
  if constexpr (!kIsSingle<V>) asm(instruction "pd " operands : "=v"(result) : __VA_ARGS__); \
  return result

// Runs the gather instruction for offsets of type O and elements of type S. Unless it is volatile, g++ moves
// it out of a loop that stores to the memory which it reads.
#define FRIT_GATHER(operands, ...)                                                          \
  constexpr int offset = sizeof(Lane<O>), size = sizeof(Lane<S>);                           \
  if constexpr (offset == 4 && size == 4) asm volatile("vgatherdps " operands __VA_ARGS__); \
  if constexpr (offset == 4 && size == 8) asm volatile("vgatherdpd " operands __VA_ARGS__); \
  if constexpr (offset == 8 && size == 4) asm volatile("vgatherqps " operands __VA_ARGS__); \
  if constexpr (offset == 8 && size == 8) asm volatile("vgatherqpd " operands __VA_ARGS__);

namespace frit {

struct Avx2 : Sse2 {
  static constexpr int kVectorBytes = 32;
  static constexpr bool kHasFma = true, kHasFloatOps = true, kHasHalves = true, kHasSplitRegisters = true;
  static constexpr int kMinMaskedBytes = 4, kMinGatheredBytes = 4;

#ifndef __clang__  // g++ would convert in halves, or lane by lane.
  template <class To, class V>
  FRIT_INLINE static To widen(V x) {
    To wide;
#define FRIT_WIDEN(Narrow, size, instruction)                           \
  if constexpr (__is_same(Lane<V>, Narrow) && sizeof(Lane<To>) == size) \
  asm(instruction " %1, %0" : "=v"(wide) : "vm"(x))
    if constexpr (kIsFloat<To>) {
      FRIT_WIDEN(f32, 8, "vcvtps2pd");
      FRIT_WIDEN(i32, 8, "vcvtdq2pd");
    } else {
      FRIT_WIDEN(u8, 4, "vpmovzxbd");
      FRIT_WIDEN(u8, 8, "vpmovzxbq");
      FRIT_WIDEN(i8, 4, "vpmovsxbd");
      FRIT_WIDEN(u16, 4, "vpmovzxwd");
      FRIT_WIDEN(i16, 4, "vpmovsxwd");
      FRIT_WIDEN(i32, 8, "vpmovsxdq");
    }
    return wide;
  }

  /// Truncates lanes with one shuffle inside each 16 bytes, and one that joins the two results.
  template <class To, class V, int... I>
  FRIT_INLINE static To packLanes(V x, Sequence<int, I...>) {
    constexpr int from = sizeof(Lane<V>), to = sizeof(Lane<To>), half = sizeof(To) / 2;
    auto bytes = vec<u8, sizeof(V)>(x);
    auto packed = __builtin_shufflevector(bytes, bytes, (I / 16 * 16 + (I / to * from + I % to) % 16)...);
    if constexpr (sizeof(V) == 16) {
      return part<To>(packed);
    } else if constexpr (half == 8) {
      return part<To>(__builtin_ia32_permdi256(vec<long long, 4>(packed), 8));
    } else {
      // Each 16 bytes repeat their result, so a blend puts the two side by side.
      auto words = vec<u16, 16>(packed);
      return part<To>(__builtin_ia32_pblendw128(part<vec<i16, 8>>(words),
                                                vec<i16, 8>(pickLanes<8, 1>(words, words, Indices<8>{})),
                                                half == 4 ? 12 : 2));
    }
  }

  template <class To, class V>
  FRIT_INLINE static To truncate(V x) {
    return packLanes<To>(x, Indices<sizeof(V)>{});
  }
#endif

  /// A blend tests only the sign, so this comparison is free.
  template <class S, class V>
  FRIT_INLINE static V blend(S mask, V a, V b) {
    return mask < 0 ? a : b;
  }

  template <class M>
  FRIT_INLINE static bool any(M mask) {
    if constexpr (sizeof(M) == 32) return __builtin_ia32_movmskps256(vec<f32, 8>(mask));
    if constexpr (sizeof(M) == 16) return Sse2::any(mask);
  }

  // clang-format off
  template <class V> FRIT_INLINE static V atMost(V x, V limit) { FRIT_FLOAT_ASM("vmin", "%1, %2, %0", "v"(x), "v"(limit)); }
  template <class V> FRIT_INLINE static V atLeast(V x, V limit) { FRIT_FLOAT_ASM("vmax", "%1, %2, %0", "v"(x), "v"(limit)); }
  template <class V> FRIT_INLINE static V sqrt(V x) { FRIT_FLOAT_ASM("vsqrt", "%1, %0", "v"(x)); }
  template <int Mode, class V> FRIT_INLINE static V round(V x) { FRIT_FLOAT_ASM("vround", "%2, %1, %0", "v"(x), "n"(Mode)); }
  template <class S> FRIT_INLINE static void stream(void* p, S x) { asm("vmovntps %1, %0" : "=m"(FRIT_AT(S, p)) : "v"(x)); }
  template <class V> FRIT_INLINE static void keepInRegister(V& x) { asm("" : "+v"(x)); }
  // clang-format on

  static constexpr bool kHasToInteger = true;
  template <class V>
  FRIT_INLINE static Signed<V> toInteger(V x) {
    Signed<V> whole;
    asm("vcvttps2dq %1, %0" : "=v"(whole) : "v"(x));
    return whole;
  }

  static constexpr bool kHasTiedFma = true;
  template <class V>
  FRIT_INLINE static V tiedFma(V a, V b, V sum) {
    if constexpr (kIsSingle<V>) asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    if constexpr (!kIsSingle<V>) asm volatile("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }

  template <class V>
  FRIT_INLINE static V fma(V a, V b, V c) {
#if __has_builtin(__builtin_elementwise_fma)  // clang 22 has dropped the others.
    return __builtin_elementwise_fma(a, b, c);
#else
    if constexpr (sizeof(V) == 32 && kIsSingle<V>) return __builtin_ia32_vfmaddps256(a, b, c);
    if constexpr (sizeof(V) == 32 && !kIsSingle<V>) return __builtin_ia32_vfmaddpd256(a, b, c);
    if constexpr (sizeof(V) == 16 && kIsSingle<V>) return __builtin_ia32_vfmaddps(a, b, c);
    if constexpr (sizeof(V) == 16 && !kIsSingle<V>) return __builtin_ia32_vfmaddpd(a, b, c);
#endif
  }

  template <class V, class Half>
  FRIT_INLINE static V fromHalf(Half half) {
    V result;
    asm("vcvtph2ps %1, %0" : "=v"(result) : "v"(padded(half)));
    return result;
  }

  template <class Half, class V>
  FRIT_INLINE static Half toHalf(V x) {
    decltype(padded(Half{})) result;
    asm("vcvtps2ph $8, %1, %0" : "=v"(result) : "v"(x));
    return part<Half>(result);
  }

  template <class S, class M>
  FRIT_INLINE static S loadMasked(const void* p, M mask) {
    S stored;
    asm("vmaskmovps %1, %2, %0" : "=x"(stored) : "m"(FRIT_AT(S, p)), "x"(mask));
    return stored;
  }

  template <class S, class O, class M>
  FRIT_INLINE static S gather(const void* p, O offsets, M mask) {
    S stored{};
    FRIT_GATHER("%1, (%2,%3,%c4), %0",
                : "+&x"(stored), "+&x"(mask)
                : "r"(p), "x"(offsets), "n"(size)
                : "memory")
    return stored;
  }
};

}  // namespace frit
#endif
