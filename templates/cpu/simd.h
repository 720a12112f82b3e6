// The types of CPU kernels, and what moves values between types and lanes.
//
// Every kernel starts with simd.h, arithmetic.h and memory.h, in that order. One that calls loadEvery,
// storeInterleaved, loadStrided, storeStrided, gather, scatter or transposeTile adds strided.h.
//
// A value is a scalar, a whole vector register or half of one, with lanes of i32, i64, f32 or f64. A mask is
// an integer vector whose lanes are 0 or -1; its scalar form is bool. Functions take any of these.
//
// No system header is included, since <immintrin.h> alone takes longer to parse than a kernel to compile.
// Where vector extensions fall short, the instruction is named in `asm`: one line then serves both compilers
// and every register width, where builtins would need six.

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__) && \
    defined(__FMA__) && defined(__F16C__)
#define FRIT_AVX 512
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define FRIT_AVX 256
#else
#define FRIT_AVX 0
#endif

#define FRIT_INLINE [[gnu::always_inline]] inline

// An operand that may be in memory. Given that choice, clang would always spill it.
#ifdef __clang__
#define FRIT_SOURCE "v"
#else
#define FRIT_SOURCE "vm"
#endif

namespace frit {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = __INT64_TYPE__;
using u64 = __UINT64_TYPE__;
using f32 = float;
using f64 = double;

// These exist only in memory.
enum class f16 : u16 {};
enum class bf16 : u16 {};
enum class b8 : u8 {};

constexpr int kVectorBytes = FRIT_AVX ? FRIT_AVX / 8 : 16;

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(sizeof(T) * N)));
};
template <class T>
struct VectorOf<T, 1> {
  using type = T;
};
template <class T, int N>
using vec = typename VectorOf<T, N>::type;

// clang-format off
template <int Bytes> struct IntegersOf;
template <> struct IntegersOf<1> { using Signed = i8; using Unsigned = u8; };
template <> struct IntegersOf<2> { using Signed = i16; using Unsigned = u16; };
template <> struct IntegersOf<4> { using Signed = i32; using Unsigned = u32; };
template <> struct IntegersOf<8> { using Signed = i64; using Unsigned = u64; };

template <class T> T valueOf(T);
template <class V> auto laneOf(V v, int) -> decltype(valueOf(v[0]));
template <class V> V laneOf(V, ...);

template <class V> using Lane = decltype(laneOf(V{}, 0));
template <class V> constexpr int kLanes = sizeof(V) / sizeof(Lane<V>);
template <class V> constexpr bool kIsSingle = __is_same(Lane<V>, f32);
template <class V> constexpr bool kIsFloat = kIsSingle<V> || __is_same(Lane<V>, f64);

/// Integers with the shape of V.
template <class V> using Signed = vec<typename IntegersOf<sizeof(Lane<V>)>::Signed, kLanes<V>>;
template <class V> using Unsigned = vec<typename IntegersOf<sizeof(Lane<V>)>::Unsigned, kLanes<V>>;

/// Indices<N> is Sequence<0, ..., N - 1>.
template <class T, T... I> struct Sequence {};
#ifdef __clang__
template <int N> using Indices = __make_integer_seq<Sequence, int, N>;
#else
template <int N> using Indices = Sequence<int, __integer_pack(N)...>;
#endif
// clang-format on

#define FRIT_BITS(To, x) __builtin_bit_cast(To, x)

template <class V, class T>
FRIT_INLINE V splat(T x) {
  if constexpr (__is_same(T, bool) && kLanes < V >> 1) {
    return V{} - Lane<V>(x);
  } else {
    return Lane<V>(x) - V{};  // Adding zero would lose the sign of -0.0.
  }
}

template <class V, int... I>
FRIT_INLINE V iota(Sequence<int, I...>) {
  return V{I...};
}

template <class V>
FRIT_INLINE V iota() {
  return iota<V>(Indices<kLanes<V>>{});
}

template <class T>
FRIT_INLINE constexpr T fromBits(u64 bits) {
  return FRIT_BITS(T, Unsigned<T>(bits));
}

/// Lanes First, First + Step, ... of a followed by b.
template <int First, int Step, class V, int... I>
FRIT_INLINE auto pickLanes(V a, V b, Sequence<int, I...>) {
  return __builtin_shufflevector(a, b, (First + I * Step)...);
}

/// The first bytes of x.
template <class To, class V>
FRIT_INLINE To part(V x) {
  if constexpr (sizeof(To) == sizeof(V)) {
    return FRIT_BITS(To, x);
  } else if constexpr (sizeof(To) <= 8) {
    using Word = typename IntegersOf<sizeof(To)>::Unsigned;
    return FRIT_BITS(To, Word(vec<Word, sizeof(V) / sizeof(To)>(x)[0]));
  } else {
    return To(pickLanes<0, 1>(x, x, Indices<sizeof(To) / sizeof(Lane<V>)>{}));
  }
}

/// Repeats x to fill a register, so that code for whole registers serves every value. `part` undoes it.
template <class V>
FRIT_INLINE auto whole(V x) {
  if constexpr (sizeof(V) == kVectorBytes) {
    return x;
  } else if constexpr (kLanes<V> == 1) {
    return splat<vec<V, kVectorBytes / sizeof(V)>>(x);
  } else {
    return whole(pickLanes<0, 1>(x, x, Indices<2 * kLanes<V>>{}));
  }
}

/// x in the first bytes of something large enough to be an instruction's operand.
template <class V>
FRIT_INLINE auto padded(V x) {
  if constexpr (sizeof(V) >= 16) {
    return x;
  } else {
    using Word = typename IntegersOf<sizeof(V)>::Unsigned;
    return vec<u64, 2>{FRIT_BITS(Word, x), 0};
  }
}

#if FRIT_AVX == 256 && !defined(__clang__)
/// Truncates lanes with one shuffle inside each 16 bytes, and one that joins the two results.
template <class To, class V, int... I>
FRIT_INLINE To packLanes(V x, Sequence<int, I...>) {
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
#endif

/// Extends or truncates each lane of an integer vector.
template <class To, class V>
FRIT_INLINE To resize(V x) {
  constexpr int from = sizeof(Lane<V>), to = sizeof(Lane<To>);
  if constexpr (from == to) {
    return To(x);
  } else {
#if FRIT_AVX && !defined(__clang__)  // g++ would convert in halves, or lane by lane.
    if constexpr (from < to) {
      To wide;
#define FRIT_EXTEND(Narrow, size, instruction) \
  if constexpr (__is_same(Lane<V>, Narrow) && to == size) asm(instruction " %1, %0" : "=v"(wide) : "vm"(x))
      FRIT_EXTEND(u8, 4, "vpmovzxbd");
      FRIT_EXTEND(u8, 8, "vpmovzxbq");
      FRIT_EXTEND(i8, 4, "vpmovsxbd");
      FRIT_EXTEND(u16, 4, "vpmovzxwd");
      FRIT_EXTEND(i16, 4, "vpmovsxwd");
      FRIT_EXTEND(i32, 8, "vpmovsxdq");
      return wide;
    } else {
#if FRIT_AVX == 512
      decltype(padded(To{})) packed;
      if constexpr (from == 4 && to == 1) asm("vpmovdb %1, %0" : "=v"(packed) : "v"(x));
      if constexpr (from == 4 && to == 2) asm("vpmovdw %1, %0" : "=v"(packed) : "v"(x));
      if constexpr (from == 8 && to == 1) asm("vpmovqb %1, %0" : "=v"(packed) : "v"(x));
      if constexpr (from == 8 && to == 4) asm("vpmovqd %1, %0" : "=v"(packed) : "v"(x));
      return part<To>(packed);
#else
      return packLanes<To>(x, Indices<sizeof(V)>{});
#endif
    }
#else
    return __builtin_convertvector(x, To);
#endif
  }
}

/// Any comparison's result as a mask of type M.
template <class M, class C>
FRIT_INLINE M toMask(C condition) {
  if constexpr (kLanes<C> == 1) {
    return splat<M>(bool(condition));
  } else {
    return resize<M>(condition);
  }
}

template <class M>
FRIT_INLINE M firstLanes(i64 count) {
  return M(iota<M>() < Lane<M>(count));
}

template <class M, class V>
FRIT_INLINE V select(M mask, V a, V b) {
  if constexpr (kLanes<M> == 1) {
    return mask ? a : b;
  } else {
    using S = Signed<V>;
    S fitted = resize<S>(mask);
#if FRIT_AVX
    return fitted < 0 ? a : b;  // A blend tests only the sign, so this comparison is free.
#else
    return V((fitted & S(a)) | (~fitted & S(b)));
#endif
  }
}

template <class M>
FRIT_INLINE bool any(M mask) {
  if constexpr (kLanes<M> == 1) {
    return mask;
  } else if constexpr (sizeof(M) == 8) {
    return FRIT_BITS(u64, mask);
#if FRIT_AVX == 512
  } else if constexpr (sizeof(M) == 64) {
    return __builtin_ia32_cvtd2mask512(vec<i32, 16>(mask));
#endif
#if FRIT_AVX
  } else if constexpr (sizeof(M) == 32) {
    return __builtin_ia32_movmskps256(vec<f32, 8>(mask));
#endif
  } else {
#ifdef __SSE2__
    return __builtin_ia32_movmskps(vec<f32, 4>(mask));
#else
    return vec<u64, 2>(mask)[0] | vec<u64, 2>(mask)[1];
#endif
  }
}

template <class To, class V>
FRIT_INLINE To convertInRange(V x) {
  if constexpr (kLanes<V> == 1) {
    return To(x);
  } else if constexpr (!kIsFloat<V> && !kIsFloat<To>) {
    return resize<To>(x);
#if FRIT_AVX && !defined(__clang__)
  } else if constexpr (sizeof(To) > sizeof(V) && kIsFloat<To>) {
    To wide;
    if constexpr (kIsFloat<V>) asm("vcvtps2pd %1, %0" : "=v"(wide) : "vm"(x));
    if constexpr (!kIsFloat<V>) asm("vcvtdq2pd %1, %0" : "=v"(wide) : "vm"(x));
    return wide;
#endif
  } else {
    return __builtin_convertvector(x, To);
  }
}

/// A float that the integer type cannot hold becomes its least value, as x86 has it.
template <class To, class V>
FRIT_INLINE To convert(V x) {
  if constexpr (kLanes<V> < kLanes<To>) {
    return splat<To>(convert<Lane<To>>(x));
  } else if constexpr (kIsFloat<V> && !kIsFloat<To>) {
    constexpr Lane<V> limit = sizeof(Lane<To>) == 4 ? 0x1p31f : 0x1p63f;
    return convertInRange<To>(select((x > -limit) & (x < limit), x, splat<V>(-limit)));
  } else {
    return convertInRange<To>(x);
  }
}

template <int Distance, class V, int... I>
FRIT_INLINE V swapLanes(V x, Sequence<int, I...>) {
  return __builtin_shufflevector(x, x, (I ^ Distance)...);
}

/// Combines all lanes in a fixed order. A mask gives 0 or -1, which converts to bool.
template <class V, class Combine, int Distance = kLanes<V> / 2>
FRIT_INLINE Lane<V> reduceLanes(V x, Combine combine) {
  if constexpr (kLanes<V> == 1) {
    return x;
  } else if constexpr (Distance == 0) {
    return x[0];
  } else {
    V combined = combine(x, swapLanes<Distance>(x, Indices<kLanes<V>>{}));
    return reduceLanes<V, Combine, Distance / 2>(combined, combine);
  }
}

/// Applies a scalar function to each lane.
template <class Function, class V, class... More>
FRIT_INLINE V eachLane(Function function, V x, More... more) {
  if constexpr (kLanes<V> == 1) {
    return function(x, more...);
  } else {
    V result{};
    for (int i = 0; i < kLanes<V>; ++i) result[i] = function(x[i], more[i]...);
    return result;
  }
}

}  // namespace frit
