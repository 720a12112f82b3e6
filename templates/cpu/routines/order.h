// Sorting and top-k. Each element becomes a *key*, an unsigned integer that is smaller if it comes earlier,
// and nothing after that branches on a comparison of two keys.
// needs: routines/matrix.h

namespace frit::routines {

template <class T>
FRIT_INLINE Unsigned<T> keyOf(T x) {
  using Key = Unsigned<T>;
  constexpr int kSignBit = 8 * sizeof(T) - 1;
  if constexpr (kIsFloat<T>) {
    const Key bits = FRIT_BITS(Key, x + T(0));  // -0 becomes 0.
    return (bits ^ (Key(Signed<T>(bits) >> kSignBit) | Key(1) << kSignBit)) | -Key(x != x);
  } else {
    return Key(x) ^ Key(1) << kSignBit;
  }
}

/// Keys, and where each came from.
template <class Key>
struct Entries {
  Key* keys;
  u32* positions;
};

/// For few keys: each goes to the place that the number of earlier ones gives.
template <class Key>
void sortByCounting(Entries<Key> from, Entries<Key> to, i64 count) {
  using Keys = vec<Key, kVectorBytes / sizeof(Key)>;
  for (i64 first = 0; first < count; first += kLanes<Keys>) {
    const Keys own = *(const Keys*)(from.keys + first);
    const Keys ownPlaces = iota<Keys>() + Key(first);
    const i64 last = clip(first + kLanes<Keys>, count);
    Keys places{};
    for (i64 k = 0; k < first; ++k) places = from.keys[k] <= own ? places + 1 : places;
    for (i64 k = first; k < last; ++k)
      places -= Keys((from.keys[k] < own) | ((from.keys[k] == own) & (Key(k) < ownPlaces)));
    for (i64 k = last; k < count; ++k) places = from.keys[k] < own ? places + 1 : places;
    for (i64 k = first; k < last; ++k) {
      to.keys[places[k - first]] = from.keys[k];
      to.positions[places[k - first]] = from.positions[k];
    }
  }
}

/// A stable sort, by one byte of the keys after another. The result is in `from` or in `spare`.
template <class Key>
Entries<Key> sortEntries(Entries<Key> from, Entries<Key> spare, i64 count) {
  // Up to here, comparing all pairs takes less time than the tables of the bytes do.
  constexpr i64 kMaxCounted = 4 * kVectorBytes;
  if (count <= kMaxCounted) return sortByCounting(from, spare, count), spare;

  u32 tables[sizeof(Key)][256] = {};
  for (i64 k = 0; k < count; ++k) {
    const Key key = from.keys[k];
    for (unsigned byte = 0; byte < sizeof(Key); ++byte) ++tables[byte][u8(key >> 8 * byte)];
  }
  for (unsigned byte = 0; byte < sizeof(Key); ++byte) {
    u32* next = tables[byte];
    if (next[u8(from.keys[0] >> 8 * byte)] == count) continue;  // All keys share this byte.
    for (u32 value = 0, start = 0; value < 256; ++value) {
      const u32 size = next[value];
      next[value] = start;
      start += size;
    }
    for (i64 k = 0; k < count; ++k) {
      const Key key = from.keys[k];
      const u32 place = next[u8(key >> 8 * byte)]++;
      spare.keys[place] = key;
      spare.positions[place] = from.positions[k];
    }
    const Entries<Key> sorted = spare;
    spare = from;
    from = sorted;
  }
  return from;
}

/// Drops most of the keys that are not among the first `wanted`, and returns how many are left. With the keys
/// laid out in `columns`, at least `wanted` of them are no later than the wanted-th least of the columns'
/// minima.
template <class Key>
i64 keepCandidates(Entries<Key> all, Entries<Key> spare, i64 count, i64 wanted, i64 columns) {
  using Keys = vec<Key, kVectorBytes / sizeof(Key)>;
  const Entries<Key> minima = spare;
  for (i64 k = 0; k < columns; ++k) minima.keys[k] = all.keys[k];
  for (i64 start = columns; start + columns <= count; start += columns) {
    for (i64 k = 0; k < columns; k += kLanes<Keys>) {
      Keys& least = *(Keys*)(minima.keys + k);
      const Keys next = *(const Keys*)(all.keys + start + k);
      least = next < least ? next : least;
    }
  }
  const Key limit =
      sortEntries(minima, {spare.keys + columns, spare.positions + columns}, columns).keys[wanted - 1];

  i64 kept = 0;
  for (i64 first = 0; first < count; first += kLanes<Keys>) {
    if (!any(*(const Keys*)(all.keys + first) <= limit)) continue;
    for (i64 k = first, last = clip(first + kLanes<Keys>, count); k < last; ++k) {
      const Key key = all.keys[k];
      all.keys[kept] = key;
      all.positions[kept] = u32(k);
      kept += key <= limit;
    }
  }
  return kept;
}

template <class T>
FRIT_INLINE void order(RoutineTask<2> task) {
  using Key = Unsigned<T>;
  const Matrix<const T> row = task.matrix<const T>(0);
  const Matrix<i64> result = task.matrix<i64>(1);
  const Key flip = -Key(task.setting(0));
  const Entries<Key> all{task.take<Key>(row.width), task.take<u32>(row.width)};
  const Entries<Key> spare{task.take<Key>(row.width), task.take<u32>(row.width)};
  if (row.across == 1) {
    for (i64 k = 0; k < row.width; ++k) all.keys[k] = keyOf(row.first[k]) ^ flip;
  } else {
    for (i64 k = 0; k < row.width; ++k) all.keys[k] = keyOf(row[k]) ^ flip;
  }

  // With twice as many columns as keys are wanted, about 1.4 candidates are left for each of those.
  const i64 columns = (2 * result.width + 15) / 16 * 16;
  i64 count = row.width;
  if (count >= 4 * columns) {
    count = keepCandidates(all, spare, count, result.width, columns);
  } else {
    for (i64 k = 0; k < count; ++k) all.positions[k] = u32(k);
  }
  const u32* positions = sortEntries(all, spare, count).positions;
  for (i64 k = 0; k < result.width; ++k) result[k] = positions[k];
}

}  // namespace frit::routines
