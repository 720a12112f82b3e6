// Loads and stores of elements that are not consecutive. Follows memory.h.

namespace frit {

template <class S, class E, int... I>
FRIT_INLINE S loadEach(const E* p, i64 stride, i64 count, Sequence<int, I...>) {
  return S{(I < count ? FRIT_AT(Lane<S>, p + I * stride) : Lane<S>(0))...};
}

/// p[0], p[stride], ... in the first `count` lanes, and 0 in the others.
template <class V, class E>
FRIT_INLINE V loadStrided(const E* p, i64 stride, i64 count) {
  return decode<V, E>(loadEach<Stored<E, V>>(p, stride, count, Indices<kLanes<V>>{}));
}

/// The same for the lanes in a mask. It serves the edges of padded tensors, so it is kept out of line.
template <class V, class E, class M>
[[gnu::noinline]] V loadStridedWhere(const E* p, i64 stride, M mask) {
  if constexpr (kLanes<V> == 1) {
    return mask ? load<V>(p) : V{};
  } else {
    Stored<E, V> stored{};
    for (int i = 0; i < kLanes<V>; ++i) {
      if (mask[i]) stored[i] = FRIT_AT(Lane<decltype(stored)>, p + i * stride);
    }
    return decode<V, E>(stored);
  }
}

template <class E, class V>
FRIT_INLINE void storeStrided(E* p, i64 stride, V x, i64 count) {
  if constexpr (kLanes<V> == 1) {
    store(p, x);
  } else {
    auto stored = encode<E>(x);
    using Word = Lane<decltype(stored)>;
    if (__builtin_constant_p(count)) {
      for (int i = 0; i < count; ++i) FRIT_AT(Word, p + i * stride) = stored[i];
    } else {
#pragma GCC unroll 1
      for (int i = 0; i < count; ++i) FRIT_AT(Word, p + i * stride) = stored[i];
    }
  }
}

/// p[offsets] where the mask is set, and 0 elsewhere.
template <class V, class E, class O, class M>
FRIT_INLINE V gather(const E* p, O offsets, M mask) {
  using S = Stored<E, V>;
  if constexpr (kLanes<V> == 1) {
    return mask ? load<V>(p + offsets) : V{};
  } else {
    S stored{};
    auto wanted = toMask<Signed<V>>(mask);
    if constexpr (sizeof(E) >= Isa::kMinGatheredBytes) {
      stored = Isa::gather<S>(p, offsets, wanted);
    } else {
      for (int i = 0; i < kLanes<V>; ++i) {
        if (wanted[i]) stored[i] = FRIT_AT(Lane<S>, p + offsets[i]);
      }
    }
    return decode<V, E>(stored);
  }
}

/// Of lanes with the same offset, the last wins.
template <class E, class O, class V, class M>
FRIT_INLINE void scatter(E* p, O offsets, V x, M mask) {
  if constexpr (kLanes<V> == 1) {
    if (mask) store(p + offsets, x);
  } else {
    auto stored = encode<E>(x);
    auto wanted = toMask<Signed<V>>(mask);
    for (int i = 0; i < kLanes<V>; ++i) {
      if (wanted[i]) FRIT_AT(Lane<decltype(stored)>, p + offsets[i]) = stored[i];
    }
  }
}

/// Adds to `found` the lanes that lie in vector number Piece of the span, and in those after it. If Partial,
/// the span ends with lane `count` - 1.
template <int Stride, int Piece, bool Partial, class V, class E, int... I>
FRIT_INLINE V loadPieces(const E* p, V found, i64 count, Sequence<int, I...> lanes) {
  constexpr int width = kLanes<V>, first = Piece * width, last = (width - 1) * Stride;
  if constexpr (first > last) {
    return found;
  } else {
    constexpr int start = first + width - 1 > last ? last - width + 1 : first;
    V piece;
    if constexpr (Partial)
      piece = loadMasked<V>(p + start, firstLanes<Signed<V>>((count - 1) * Stride + 1 - start));
    if constexpr (!Partial) piece = load<V>(p + start);
    found = Piece == 0 ? piece
                       : __builtin_shufflevector(found, piece,
                                                 (I * Stride / width == Piece ? width + I * Stride - start
                                                  : Piece == 1                ? I * Stride % width
                                                                              : I)...);
    return loadPieces<Stride, Piece + 1, Partial>(p, found, count, lanes);
  }
}

/// Pixels of 3 or 4 bytes, where it is costly to move lanes between the halves of a register.
template <class V, int Stride, class E>
constexpr bool kShufflesBytes = Isa::kHasSplitRegisters&& __is_same(E, u8) && kLanes<V> == 8 && Stride > 2;

/// One half of the register takes the first 16 bytes of the span, and the other its last 16.
template <class V, int Stride, int... I>
FRIT_INLINE V loadChannel(const u8* p, Sequence<int, I...> bytes) {
  using Half = vec<u8, 16>;
  constexpr int second = 7 * Stride - 15;
  const auto both = pickLanes<0, 1>(Half(FRIT_AT(Half, p)), Half(FRIT_AT(Half, p + second)), bytes);
  return V(__builtin_shufflevector(both, both, (I / 4 * Stride + I / 16 * (16 - second))...)) & 255;
}

/// Stores the low 3 bytes of each lane.
template <class V, int... I>
FRIT_INLINE void storeThreeBytes(u8* p, V pixels, Sequence<int, I...>) {
  using Four = vec<u32, 4>;
  const auto bytes = vec<u8, 32>(pixels);
  const auto words =
      vec<u32, 8>(__builtin_shufflevector(bytes, bytes, (I / 16 * 16 + I % 16 * 4 / 3 % 16)...));
  const auto packed = __builtin_shufflevector(words, words, 0, 1, 2, 4, 5, 6, 3, 7);
  FRIT_AT(Four, p) = part<Four>(packed);
  FRIT_AT(u64, p + 16) = vec<u64, 4>(packed)[2];
}

/// p[0], p[Stride], ... for a Stride of -1, 2, 3 or 4. Reads nothing outside the first and last of them.
template <class V, int Stride, class E>
FRIT_INLINE V loadEvery(const E* p) {
  constexpr int width = kLanes<V>;
  if constexpr (width == 1) {
    return load<V>(p);
  } else if constexpr (Stride == -1) {
    V forward = load<V>(p - (width - 1));
    return pickLanes<width - 1, -1>(forward, forward, Indices<width>{});
  } else if constexpr (kShufflesBytes<V, Stride, E>) {
    return loadChannel<V, Stride>(p, Indices<32>{});
  } else {
    return loadPieces<Stride, 0, false>(p, V{}, width, Indices<width>{});
  }
}

/// The same in the first `count` lanes, and 0 in the others.
template <class V, int Stride, class E>
FRIT_INLINE V loadEvery(const E* p, i64 count) {
  if constexpr (kLanes<V> == 1 || Stride == -1) {
    return loadStrided<V>(p, Stride, count);
  } else {
    return loadPieces<Stride, 0, true>(p, V{}, count, Indices<kLanes<V>>{});
  }
}

/// Moves the low (Half = 0) or high half of the lanes to the even places, with zeros between them.
template <int Half, class M, int... I>
FRIT_INLINE M spreadLanes(M mask, Sequence<int, I...>) {
  return __builtin_shufflevector(mask, M{}, (I % 2 ? kLanes<M> + I : (Half * kLanes<M> + I) / 2)...);
}

/// p[0], p[2], ... for the lanes in a mask, as at the edges of a window with a stride of 2.
template <class V, class E, class M>
FRIT_INLINE V loadEveryOtherWhere(const E* p, M mask) {
  if constexpr (kLanes<V> != 1 && sizeof(E) >= Isa::kMinMaskedBytes) {
    constexpr Indices<kLanes<V>> lanes;
    return pickLanes<0, 2>(loadMasked<V>(p, spreadLanes<0>(mask, lanes)),
                           loadMasked<V>(p + kLanes<V>, spreadLanes<1>(mask, lanes)), lanes);
  } else {
    return loadStridedWhere<V>(p, 2, mask);
  }
}

/// p[0], p[-1], ... for the lanes in a mask, as at the edges of a reflected tensor.
template <class V, class E, class M>
FRIT_INLINE V loadReversedWhere(const E* p, M mask) {
  if constexpr (kLanes<V> == 1) {
    return loadMasked<V>(p, mask);
  } else {
    constexpr int last = kLanes<V> - 1;
    if (!any(mask)) return V{};
    const V forward = loadMasked<V>(p - last, pickLanes<last, -1>(mask, mask, Indices<kLanes<V>>{}));
    return pickLanes<last, -1>(forward, forward, Indices<kLanes<V>>{});
  }
}

/// Stores vector number Piece of the interleaving of Count values, and those after it. If Partial, only so
/// many `elements` exist.
template <int Count, int Piece, bool Partial = false, class E, class V, int... I>
FRIT_INLINE void storePieces(E* p, const V (&x)[Count], Sequence<int, I...> lanes, i64 elements = 0) {
  constexpr int width = kLanes<V>, first = Piece * width;
  V piece = __builtin_shufflevector(x[0], x[1], ((first + I) % Count % 2 * width + (first + I) / Count)...);
  if constexpr (Count > 2) {
    V rest = __builtin_shufflevector(x[2], x[Count - 1],
                                     ((first + I) % Count % 2 * width + (first + I) / Count)...);
    piece = __builtin_shufflevector(piece, rest, ((first + I) % Count / 2 * width + I)...);
  }
  if (Partial && elements < first + width)
    return elements > first ? store(p + first, piece, elements - first) : void();
  store(p + first, piece);
  if constexpr (Piece + 1 < Count) storePieces<Count, Piece + 1, Partial>(p, x, lanes, elements);
}

/// With S values, from 2 to 4, lane k of value j goes to p[k * S + j].
template <class E, class V, class... More>
FRIT_INLINE void storeInterleaved(E* p, V x, More... more) {
  if constexpr (kLanes<V> == 1) {
    store(p, x);
    (store(++p, more), ...);
  } else if constexpr (kShufflesBytes<V, 1 + sizeof...(More), E>) {
    int shift = 0;  // Each lane is a value that a byte can hold, so none needs masking.
    Unsigned<V> pixels = Unsigned<V>(x);
    ((pixels |= Unsigned<V>(more) << (shift += 8)), ...);
    if constexpr (sizeof...(More) == 3) store((u32*)p, pixels);
    if constexpr (sizeof...(More) == 2) storeThreeBytes(p, pixels, Indices<32>{});
  } else {
    const V values[] = {x, more...};
    storePieces<1 + sizeof...(More), 0>(p, values, Indices<kLanes<V>>{});
  }
}

/// The same for the first `count` lanes.
template <class E, class V, class... More>
FRIT_INLINE void storeInterleavedPart(i64 count, E* p, V x, More... more) {
  const V values[] = {x, more...};
  storePieces<1 + sizeof...(More), 0, true>(p, values, Indices<kLanes<V>>{}, count * (1 + sizeof...(More)));
}

/// Interleaves the low (Half = 0) or high halves of each 16 bytes of a and b: one cheap instruction.
template <int Half, class V, int... I>
FRIT_INLINE V zip(V a, V b, Sequence<int, I...>) {
  constexpr int side = 16 / sizeof(Lane<V>);
  return __builtin_shufflevector(a, b,
                                 (I % 2 * kLanes<V> + I / side * side + (Half * side + I % side) / 2)...);
}

/// Transposes squares that are 16 bytes wide. A register of 32 bytes does two, one below the other.
template <class V, class T, int... Row>
FRIT_INLINE void transposeBlock(const T* from, i64 fromStride, T* to, i64 toStride, Sequence<int, Row...>) {
  constexpr int side = sizeof...(Row), below = kLanes<V> - side;
  using Line = vec<T, side>;
  using Lanes = Indices<kLanes<V>>;
  struct Block {
    V rows[side];
  } block = {{pickLanes<0, 1>(Line(FRIT_AT(Line, from + Row * fromStride)),
                              Line(FRIT_AT(Line, from + (Row + below) * fromStride)), Lanes{})...}};
#pragma GCC unroll 4
  for (int done = 1; done < side; done *= 2) {
    block = Block{{zip<Row % 2>(block.rows[Row / 2], block.rows[(Row + side) / 2], Lanes{})...}};
  }
  ((FRIT_AT(V, to + Row * toStride) = block.rows[Row]), ...);
}

template <bool FewRows, class T>
void transposeWords(const T* from, i64 fromStride, T* to, i64 toStride, i64 rows, i64 columns) {
  constexpr int width = 16 / sizeof(T), height = kVectorBytes > 16 && !FewRows ? 2 * width : width;
  if (rows < height || columns < width) {
    for (i64 column = 0; column < columns; ++column) {
      for (i64 row = 0; row < rows; ++row) {
        FRIT_AT(T, to + column * toStride + row) = FRIT_AT(T, from + row * fromStride + column);
        asm("");  // Vectorising this would cost more compile time than it saves.
      }
    }
    return;
  }
  const i64 ahead = abs(fromStride) * sizeof(T) <= 256 ? rows : 2 * height;
  // The last block of each direction moves back to overlap the one before it.
  for (i64 nextRow = 0; nextRow < rows; nextRow += height) {
    i64 row = min(nextRow, rows - height);
    for (i64 nextColumn = 0; nextColumn < columns; nextColumn += width) {
      i64 column = min(nextColumn, columns - width);
      // Each step asks for its share of the lines of a block further down: together they cover them all.
      constexpr int line = 64 / sizeof(T), share = height * width / line;
      for (int k = 0; k < share && !FewRows; ++k)
        prefetch(from + (row + ahead + nextColumn % line / width * share + k) * fromStride +
                 (column | (line - 1)));
      transposeBlock<vec<T, height>>(from + row * fromStride + column, fromStride,
                                     to + column * toStride + row, toStride, Indices<width>{});
    }
  }
}

/// to[c * toStride + r] = from[r * fromStride + c]
template <bool FewRows = false, class E>
FRIT_INLINE void transposeTile(const E* from, i64 fromStride, E* to, i64 toStride, i64 rows, i64 columns) {
  using Word = typename IntegersOf<sizeof(E)>::Unsigned;
  transposeWords<FewRows>((const Word*)from, fromStride, (Word*)to, toStride, rows, columns);
}

}  // namespace frit
