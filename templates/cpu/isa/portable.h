// All that kernels ask of an instruction set, in the compiler's vector extensions.
//
// Each file of this folder derives a struct from the one before it, replaces what it does better, and names
// it FRIT_ISA if the compiler targets it. No other file tests for an instruction set. Where vector extensions
// fall short, the instruction is named in `asm`: one line then serves both compilers and every register
// width, where builtins would need six.

#define FRIT_ISA Portable

namespace frit {

// clang-format off
struct Portable {
  static constexpr int kVectorBytes = 16;

  template <class To, class V> FRIT_INLINE static To widen(V x) { return __builtin_convertvector(x, To); }
  template <class To, class V> FRIT_INLINE static To truncate(V x) { return __builtin_convertvector(x, To); }
  template <class S, class V> FRIT_INLINE static V blend(S mask, V a, V b) { return V((mask & S(a)) | (~mask & S(b))); }
  template <class M> FRIT_INLINE static bool any(M mask) { return vec<u64, 2>(mask)[0] | vec<u64, 2>(mask)[1]; }
  /// A NaN in x is kept, and one in the limit is ignored.
  template <class V> FRIT_INLINE static V atMost(V x, V limit) { return limit < x ? limit : x; }
  template <class V> FRIT_INLINE static V atLeast(V x, V limit) { return x < limit ? limit : x; }
  /// x, but with all bits set where `other` is NaN.
  template <class V> FRIT_INLINE static V withNanOf(V x, V other) { return V(Signed<V>(x) | Signed<V>(other != other)); }
  /// The bits of x plus half of bfloat16's last place, with ties to even. NaN stays NaN.
  template <class V> FRIT_INLINE static Unsigned<V> roundToBf16(V x) {
    const auto bits = Unsigned<V>(x);
    return (bits + 0x7fff + (bits >> 16 & 1)) | Unsigned<V>(x != x);
  }
  /// Past the caches, to an aligned address. Other threads are sure to see it only after `fence`.
  template <class S> FRIT_INLINE static void stream(void* p, S x) { FRIT_AT(S, p) = x; }
  FRIT_INLINE static void fence() {}
  /// Keeps the compiler from loading x again for each use.
  template <class V> FRIT_INLINE static void keepInRegister(V&) {}

  // The rest are used only where their flag is set. Each takes vectors of at least 16 bytes.

  static constexpr bool kHasFma = false;
  static constexpr bool kHasFloatOps = false;
  template <class V> static V fma(V a, V b, V c);
  /// The sum stays in its register, and these stay in order. Left to itself, g++ spills a register tile.
  static constexpr bool kHasTiedFma = false;
  template <class V> static V tiedFma(V a, V b, V sum);
  /// Truncates float32s, and gives the least integer for those that do not fit.
  static constexpr bool kHasToInteger = false;
  template <class V> static Signed<V> toInteger(V x);
  template <class V> static V sqrt(V x);
  template <int Mode, class V> static V round(V x);

  static constexpr bool kHasHalves = false;
  template <class V, class Half> static V fromHalf(Half half);
  template <class Half, class V> static Half toHalf(V x);

  /// Elements this large are loaded under a mask, without touching the others' addresses, and gathered.
  static constexpr int kMinMaskedBytes = 16;
  static constexpr int kMinGatheredBytes = 16;
  template <class S, class M> static S loadMasked(const void* p, M mask);
  template <class S, class O, class M> static S gather(const void* p, O offsets, M mask);

  /// It has masks of bits, which load and store the first lanes of any vector at no cost.
  static constexpr bool kHasBitMasks = false;
  template <class S> static S loadLanes(const void* p, u16 lanes);
  template <class S> static void storeLanes(void* p, S x, u16 lanes);

  /// It is costly to move bytes between the halves of a register.
  static constexpr bool kHasSplitRegisters = false;
};
// clang-format on

}  // namespace frit
