// The types of CPU kernels.
//
// A value is a scalar, a whole vector register or half of one, with lanes of i32, i64, f32 or f64. A mask is
// an integer vector whose lanes are 0 or -1; its scalar form is bool. Functions take any of these.
//
// No system header is included, since <immintrin.h> alone takes longer to parse than a kernel to compile.

#define FRIT_INLINE [[gnu::always_inline]] inline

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

#if !__has_builtin(__builtin_shufflevector)  // g++ 11
template <int... I, class V>
FRIT_INLINE auto shuffleLanes(V a, V b) {
  if constexpr (sizeof...(I) == kLanes<V>) {
    return __builtin_shuffle(a, b, Unsigned<V>{I...});
  } else {
    return vec<Lane<V>, sizeof...(I)>{(I < kLanes<V> ? a : b)[I % kLanes<V>]...};
  }
}
#define __builtin_shufflevector(a, b, ...) ::frit::shuffleLanes<__VA_ARGS__>(a, b)
#endif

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

template <class T>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  T value;
};

#define FRIT_AT(T, address) (((Unaligned<T>*)(address))->value)

}  // namespace frit
