// Index math without division, and the loads and stores of a thread's lanes.
// needs: arithmetic.h

namespace frit {

/// A positive number, with what the host worked out to divide by it in one multiplication.
template <class T>
struct Divisor {
  alignas(8) T value;
  alignas(8) T multiplier;
  alignas(8) int shift;
};

inline u32 highProduct(u32 a, u32 b) { return __umulhi(a, b); }
inline u64 highProduct(u64 a, u64 b) { return __umul64hi(a, b); }

/// Takes x as unsigned. It is exact up to and including the magnitude of the least T.
template <class T>
T quotient(T x, Divisor<T> by) {
  return (highProduct(wrapping(x), wrapping(by.multiplier)) + wrapping(x)) >> by.shift;
}

template <class T>
T div(T x, Divisor<T> by) {
  const T size = quotient(abs(x), by);
  return x < 0 ? neg(size) : size;
}

template <class T>
T rem(T x, Divisor<T> by) {
  return x - div(x, by) * by.value;
}

/// Takes the lowest digit off `number`.
template <class T>
T takeDigit(T& number, Divisor<T> radix) {
  const T all = number;
  number = quotient(all, radix);
  return all - number * radix.value;
}

/// One element for each lane. Its alignment lets it move in accesses of up to 16 bytes.
template <class E, int L>
struct alignas(sizeof(E) * L < 16 ? sizeof(E) * L : 16) Pack {
  E lanes[L];

  E& operator[](int lane) { return lanes[lane]; }
  E operator[](int lane) const { return lanes[lane]; }
};

template <int L, class E>
Pack<E, L> splat(E x) {
  Pack<E, L> pack;
#pragma unroll
  for (int l = 0; l < L; ++l) pack[l] = x;
  return pack;
}

/// Only the first n lanes exist. The others repeat the last, so they compute nothing that it does not.
inline int existing(int lane, int n) { return lane < n ? lane : n - 1; }

template <int L, class E, class I>
Pack<E, L> loadStrided(const E* from, I stride, int n) {
  Pack<E, L> pack;
#pragma unroll
  for (int l = 0; l < L; ++l) pack[l] = from[existing(l, n) * stride];
  return pack;
}

template <int L, class E, class I>
void storeStrided(E* to, I stride, Pack<E, L> pack, int n) {
#pragma unroll
  for (int l = 0; l < L; ++l) {
    if (l < n) to[l * stride] = pack[l];
  }
}

/// A pack moves as whole words, since the compiler would split a copy of narrow elements.
template <class E, int L>
struct Words {
  using Type = Pack<E, L>;
};
template <class E, int L>
requires(sizeof(E) < 4 && sizeof(E) * L >= 4) struct Words<E, L> {
  using Type = Pack<u32, sizeof(E) * L / 4>;
};

template <class To, class From>
To bitCast(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <int L, class E>
Pack<E, L> loadPacked(const E* from, int n) {
  if (n < L) return loadStrided<L>(from, 1, n);
  return bitCast<Pack<E, L>>(*reinterpret_cast<const typename Words<E, L>::Type*>(from));
}

template <int L, class E>
void storePacked(E* to, Pack<E, L> pack, int n) {
  using Moved = typename Words<E, L>::Type;
  if (n < L) return storeStrided(to, 1, pack, n);
  *reinterpret_cast<Moved*>(to) = bitCast<Moved>(pack);
}

}  // namespace frit
