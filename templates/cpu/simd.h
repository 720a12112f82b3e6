// What moves values between types and lanes.
//
// Every kernel has simd.h, arithmetic.h and memory.h, in that order. One that calls loadEvery,
// storeInterleaved, loadStrided, storeStrided, gather, scatter or transposeTile adds strided.h.
// needs: types.h
// needs: isa/portable.h
// needs: isa/sse2.h
// needs: isa/avx2.h
// needs: isa/avx512.h
// needs: isa/neon.h
// needs: isa/stand_in.h

namespace frit {

using Isa = FRIT_ISA;
constexpr int kVectorBytes = Isa::kVectorBytes;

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

/// Extends or truncates each lane of an integer vector.
template <class To, class V>
FRIT_INLINE To resize(V x) {
  if constexpr (sizeof(Lane<V>) == sizeof(Lane<To>)) {
    return To(x);
  } else if constexpr (sizeof(Lane<V>) < sizeof(Lane<To>)) {
    return Isa::widen<To>(x);
  } else {
    return Isa::truncate<To>(x);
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
    return Isa::blend(resize<Signed<V>>(mask), a, b);
  }
}

template <class M>
FRIT_INLINE bool any(M mask) {
  if constexpr (kLanes<M> == 1) {
    return mask;
  } else if constexpr (sizeof(M) == 8) {
    return FRIT_BITS(u64, mask);
  } else {
    return Isa::any(mask);
  }
}

template <class To, class V>
FRIT_INLINE To convertInRange(V x) {
  if constexpr (kLanes<V> == 1) {
    return To(x);
  } else if constexpr (!kIsFloat<V> && !kIsFloat<To>) {
    return resize<To>(x);
  } else if constexpr (sizeof(Lane<V>) < 4 && kIsFloat<To>) {
    return convertInRange<To>(resize<vec<i32, kLanes<V>>>(x));
  } else if constexpr (sizeof(To) > sizeof(V) && kIsFloat<To>) {
    return Isa::widen<To>(x);
  } else {
    return __builtin_convertvector(x, To);
  }
}

/// A float that the integer type cannot hold becomes its least value, as x86 has it.
template <class To, class V>
FRIT_INLINE To convert(V x) {
  if constexpr (kLanes<V> < kLanes<To>) {
    return splat<To>(convert<Lane<To>>(x));
  } else if constexpr (Isa::kHasToInteger && kIsFloat<V> && !kIsFloat<To> && sizeof(Lane<V>) == 4 &&
                       sizeof(To) == sizeof(V) && sizeof(V) >= 16) {
    return To(Isa::toInteger(x));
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
