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
// clang-format on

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
  using S = Stored<E, V>;
  if constexpr (sizeof(S) >= 16) {
    if (u64(p) % sizeof(S) == 0) return Isa::stream(p, encode<E>(x));
  }
  store(p, x);
}

FRIT_INLINE void fence() { Isa::fence(); }

FRIT_INLINE void prefetch(const void* p) { __builtin_prefetch(p); }

/// Asks for the lines of Count elements.
template <int Count, class E>
FRIT_INLINE void prefetchSpan(const E* p) {
  for (u64 byte = 0; byte < Count * sizeof(E); byte += 64) prefetch((const char*)p + byte);
}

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

/// Lanes outside the mask are 0, and their addresses need not be valid.
template <class V, class E, class M>
FRIT_INLINE V loadMasked(const E* p, M mask) {
  using S = Stored<E, V>;
  if constexpr (kLanes<M> == 1) {
    return mask ? load<V>(p) : V{};
  } else if constexpr (Isa::kHasBitMasks) {
    return decode<V, E>(Isa::loadMasked<S>(p, mask));
  } else if constexpr (sizeof(E) >= Isa::kMinMaskedBytes) {
    return decode<V, E>(Isa::loadMasked<S>(p, resize<Signed<S>>(mask)));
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

/// The same from a tensor that is not in the cache. Some processors prefetch nothing for masked loads.
template <class V, class E, class M>
FRIT_INLINE V loadMaskedAhead(const E* p, M mask) {
  __builtin_prefetch((const char*)p + 2048);
  return loadMasked<V>(p, mask);
}

/// The first `count` lanes, of which there is at least one. The others are 0.
template <class V, class E>
FRIT_INLINE V load(const E* p, i64 count) {
  using S = Stored<E, V>;
  if constexpr (kLanes<V> == 1) {
    return load<V>(p);
  } else if constexpr (Isa::kHasBitMasks) {
    return decode<V, E>(Isa::loadLanes<S>(p, (1u << count) - 1));
  } else if constexpr (sizeof(E) >= Isa::kMinMaskedBytes) {
    return loadMasked<V>(p, firstLanes<Signed<S>>(count));
  } else {
    return decode<V, E>(part<S>(loadBytes<sizeof(S)>(p, count * sizeof(E))));
  }
}

template <class E, class V>
FRIT_INLINE void store(E* p, V x, i64 count) {
  if constexpr (kLanes<V> == 1) {
    store(p, x);
  } else if constexpr (Isa::kHasBitMasks) {
    Isa::storeLanes(p, encode<E>(x), (1u << count) - 1);
  } else if constexpr (sizeof(E) >= 4) {
    const auto stored = padded(encode<E>(x));
    storeWords(p, vec<u32, sizeof(stored) / 4>(stored), count * (sizeof(E) / 4));
  } else {
    storeBytes<sizeof(Stored<E, V>)>(p, vec<u64, 2>(padded(encode<E>(x))), count * sizeof(E));
  }
}

}  // namespace frit
