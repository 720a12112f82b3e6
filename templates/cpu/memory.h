// Loads and stores of consecutive elements. Follows arithmetic.h.
//
// E is an element's type in memory, and V that of the value: f32 for f16 and bf16, i32 for narrow integers,
// and a mask or bool for b8. A value that is stored must be one that E can hold.

namespace frit {

// clang-format off
template <class E> struct StorageOf { using type = E; };
template <> struct StorageOf<f16> { using type = u16; };
template <> struct StorageOf<bf16> { using type = u16; };
template <> struct StorageOf<b8> { using type = u8; };

/// As many elements as V has lanes, as they lie in memory.
template <class E, class V> using Stored = vec<typename StorageOf<E>::type, kLanes<V>>;

template <class T> struct [[gnu::packed, gnu::may_alias]] Unaligned { T value; };
  // clang-format on

#define FRIT_AT(T, address) (((Unaligned<T>*)(address))->value)

template <class V, class E>
FRIT_INLINE V decode(Stored<E, V> stored) {
  if constexpr (__is_same(E, f16)) {
    return fromHalf<V>(stored);
  } else if constexpr (__is_same(E, bf16)) {
    return FRIT_BITS(V, convertInRange<Unsigned<V>>(stored) << 16);
  } else if constexpr (__is_same(E, b8)) {
    return V(convertInRange<Signed<V>>(stored) != 0);
  } else if constexpr (sizeof(stored) == sizeof(V)) {
    return V(stored);
  } else {
    return convertInRange<V>(stored);
  }
}

template <class E, class V>
FRIT_INLINE Stored<E, V> encode(V x) {
  if constexpr (__is_same(E, f16)) {
    return toHalf(x);
  } else if constexpr (__is_same(E, bf16)) {
    return convertInRange<Stored<E, V>>(bitsOf(x) >> 16);
  } else if constexpr (__is_same(E, b8)) {
    return convertInRange<Stored<E, V>>(x & 1);
  } else if constexpr (sizeof(E) == sizeof(Lane<V>)) {
    return Stored<E, V>(x);
  } else {
    return convertInRange<Stored<E, V>>(x);
  }
}

template <class V, class E>
FRIT_INLINE V load(const E* p) {
  using S = Stored<E, V>;
  return decode<V, E>(FRIT_AT(S, p));
}

template <class E, class V>
FRIT_INLINE void store(E* p, V x) {
  using S = Stored<E, V>;
  FRIT_AT(S, p) = encode<E>(x);
}

/// Bypasses the caches where p is aligned. Other threads are sure to see the result only after `fence`.
template <class E, class V>
FRIT_INLINE void storeStreaming(E* p, V x) {
#ifdef __x86_64__
  using S = Stored<E, V>;
  if constexpr (sizeof(S) >= 16) {
    if (u64(p) % sizeof(S) == 0) {
      if constexpr (FRIT_AVX != 0) asm("vmovntps %1, %0" : "=m"(FRIT_AT(S, p)) : "v"(encode<E>(x)));
      if constexpr (FRIT_AVX == 0) asm("movntps %1, %0" : "=m"(FRIT_AT(S, p)) : "x"(encode<E>(x)));
      return;
    }
  }
#endif
  store(p, x);
}

FRIT_INLINE void fence() {
#ifdef __x86_64__
  asm volatile("sfence" ::: "memory");
#endif
}

FRIT_INLINE void prefetch(const void* p) { __builtin_prefetch(p); }

/// Asks for the lines of Count elements.
template <int Count, class E>
FRIT_INLINE void prefetchSpan(const E* p) {
  for (u64 byte = 0; byte < Count * sizeof(E); byte += 64) prefetch((const char*)p + byte);
}

#if FRIT_AVX == 512

/// A bit for each lane.
template <class M>
FRIT_INLINE u16 laneBits(M mask) {
  if constexpr (sizeof(Lane<M>) == 8) {
    return u8(__builtin_ia32_cvtq2mask512(vec<long long, 8>(mask)));
  } else if constexpr (sizeof(M) == 64) {
    return __builtin_ia32_cvtd2mask512(vec<i32, 16>(mask));
  } else {
    return u8(__builtin_ia32_cvtd2mask256(vec<i32, 8>(mask)));
  }
}

// Runs the form of vmovdqu that masks elements of type E.
#define FRIT_MASKED_MOVE(operands, ...)                                 \
  if constexpr (sizeof(E) == 1) asm("vmovdqu8 " operands __VA_ARGS__);  \
  if constexpr (sizeof(E) == 2) asm("vmovdqu16 " operands __VA_ARGS__); \
  if constexpr (sizeof(E) == 4) asm("vmovdqu32 " operands __VA_ARGS__); \
  if constexpr (sizeof(E) == 8) asm("vmovdqu64 " operands __VA_ARGS__);

template <class V, class E>
FRIT_INLINE V loadLanes(const E* p, u16 lanes) {
  using S = Stored<E, V>;
  decltype(padded(S{})) stored;
  FRIT_MASKED_MOVE("%1, %0%{%2%}%{z%}", : "=v"(stored) : "m"(FRIT_AT(S, p)), "Yk"(lanes))
  return decode<V, E>(part<S>(stored));
}

template <class E, class V>
FRIT_INLINE void storeLanes(E* p, V x, u16 lanes) {
  using S = Stored<E, V>;
  FRIT_MASKED_MOVE("%1, %0%{%2%}", : "+m"(FRIT_AT(S, p)) : "v"(padded(encode<E>(x))), "Yk"(lanes))
}

#else

/// Reads from 1 to Most (at most 16) bytes, in two pieces that may overlap. The rest are zero.
template <int Most>
FRIT_INLINE vec<u64, 2> loadBytes(const void* first, i64 count) {
  const u8* end = (const u8*)first + count;
  if (Most > 8 && count > 8)
    return vec<u64, 2>{FRIT_AT(u64, first), FRIT_AT(u64, end - 8) >> (128 - 8 * count)};
  if (count >= 4) return vec<u64, 2>{FRIT_AT(u32, first) | u64(FRIT_AT(u32, end - 4)) << (8 * count - 32)};
  if (count >= 2) return vec<u64, 2>{FRIT_AT(u16, first) | u64(FRIT_AT(u16, end - 2)) << (8 * count - 16)};
  return vec<u64, 2>{end[-1]};
}

template <int Most>
FRIT_INLINE void storeBytes(void* first, vec<u64, 2> bytes, i64 count) {
  u8* end = (u8*)first + count;
  u64 low = bytes[0];
  if (Most > 8 && count > 8) {
    FRIT_AT(u64, end - 8) = bytes[1] << (128 - 8 * count);
    FRIT_AT(u64, first) = low;
  } else if (count >= 4) {
    FRIT_AT(u32, end - 4) = low >> (8 * count - 32);
    FRIT_AT(u32, first) = low;
  } else if (count >= 2) {
    FRIT_AT(u16, end - 2) = low >> (8 * count - 16);
    FRIT_AT(u16, first) = low;
  } else {
    end[-1] = low;
  }
}

/// Writes the first `count` words in pieces, because AVX2's masked store is microcoded on AMD processors.
template <class V>
FRIT_INLINE void storeWords(void* first, V words, i64 count) {
  using Four = vec<u32, 4>;
  u32* next = (u32*)first;
  Four rest = part<Four>(words);
  if constexpr (kLanes<V> == 8) {
    if (count > 4) {
      FRIT_AT(Four, next) = rest;
      rest = __builtin_shufflevector(words, words, 4, 5, 6, 7);
      next += 4, count -= 4;
    }
  }
  if (count & 4) FRIT_AT(Four, next) = rest;
  if (count & 2) {
    FRIT_AT(u64, next) = part<u64>(rest);
    rest = __builtin_shufflevector(rest, rest, 2, 3, 2, 3);
    next += 2;
  }
  if (count & 1) FRIT_AT(u32, next) = rest[0];
}

#endif

/// Lanes outside the mask are 0, and their addresses need not be valid.
template <class V, class E, class M>
FRIT_INLINE V loadMasked(const E* p, M mask) {
  using S = Stored<E, V>;
  if constexpr (kLanes<M> == 1) {
    return mask ? load<V>(p) : V{};
#if FRIT_AVX == 512
  } else if constexpr (true) {
    return loadLanes<V>(p, laneBits(mask));
#elif FRIT_AVX
  } else if constexpr (sizeof(E) >= 4) {
    S stored;
    asm("vmaskmovps %1, %2, %0" : "=x"(stored) : "m"(FRIT_AT(S, p)), "x"(resize<Signed<S>>(mask)));
    return decode<V, E>(stored);
#endif
  } else {
    if (!any(~mask)) return load<V>(p);
    S stored{};
#pragma GCC unroll 1
    for (int i = 0; i < kLanes<V>; ++i) {
      if (mask[i]) stored[i] = FRIT_AT(Lane<S>, p + i);
    }
    return decode<V, E>(stored);
  }
}

/// The first `count` lanes, of which there is at least one. The others are 0.
template <class V, class E>
FRIT_INLINE V load(const E* p, i64 count) {
  if constexpr (kLanes<V> == 1) {
    return load<V>(p);
  } else {
#if FRIT_AVX == 512
    return loadLanes<V>(p, (1u << count) - 1);
#else
    using S = Stored<E, V>;
    if constexpr (FRIT_AVX && sizeof(E) >= 4) {
      return loadMasked<V>(p, firstLanes<Signed<S>>(count));
    } else {
      return decode<V, E>(part<S>(loadBytes<sizeof(S)>(p, count * sizeof(E))));
    }
#endif
  }
}

template <class E, class V>
FRIT_INLINE void store(E* p, V x, i64 count) {
  if constexpr (kLanes<V> == 1) {
    store(p, x);
  } else {
#if FRIT_AVX == 512
    storeLanes(p, x, (1u << count) - 1);
#else
    auto stored = padded(encode<E>(x));
    if constexpr (sizeof(E) >= 4) {
      storeWords(p, vec<u32, sizeof(stored) / 4>(stored), count * (sizeof(E) / 4));
    } else {
      storeBytes<sizeof(Stored<E, V>)>(p, vec<u64, 2>(stored), count * sizeof(E));
    }
#endif
  }
}

}  // namespace frit
