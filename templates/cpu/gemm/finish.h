// Applies a Finish to sums that are still in registers. It rounds as the epilogue's own kernel does.
// needs: loops.h
// needs: gemm/blocks.h

namespace frit {

template <class V>
FRIT_INLINE V hardswish(V x) {
  return x * (atMost(atLeast(x + 3, V{}), splat<V>(6)) * Lane<V>(1.0 / 6));
}

/// Its constants would not fit beside the sums in 16 registers, so it reads the results back.
template <class V, int Vectors>
[[gnu::noinline]] void applyHardswish(char* row, i64 stride, i64 rows) {
#pragma GCC unroll 1
  for (; rows > 0; --rows, row += stride) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j)
      FRIT_AT(V, row + j * sizeof(V)) = hardswish(FRIT_AT(V, row + j * sizeof(V)));
  }
}

/// `tile` has the sums from row `top` and column `left` on. Unless it is whole, a vector has only `lanes`.
template <bool IsWhole, class V, int Rows, int Vectors>
FRIT_INLINE void finishTile(V (&tile)[Rows][Vectors], const Finish& f, i64 top, i64 left, i64 lanes = 0) {
  using T = Lane<V>;
  const auto read = [&](const char* row, int j) __attribute__((always_inline)) {
    const T* const from = (const T*)row + left + j * kLanes<V>;
    return IsWhole ? load<V>(from) : load<V>(from, lanes);
  };
  // Calls `change(sum, row, j)` for each vector j of rows that lie `stride` bytes apart.
  const auto each = [&](const char* row, i64 stride, auto change) __attribute__((always_inline)) {
    row += top * stride;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i, row += stride) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) change(tile[i][j], row, j);
    }
  };
    // One column of vectors at a time, and no constants, leave registers for all.
#pragma GCC unroll 4
  for (int j = 0; j < Vectors; ++j) {
    if (f.scale != nullptr) {
      const V scale = read(f.scale, j), shift = read(f.shift, j);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) tile[i][j] = fma(tile[i][j], scale, shift);
    } else if (f.shift != nullptr) {
      const V shift = read(f.shift, j);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) tile[i][j] += shift;
    }
  }
#define FRIT_CHANGE [&](V & sum, const char* row, int j) __attribute__((always_inline))
  if (f.addend != nullptr)
    each(
        f.addend, f.addendStride, FRIT_CHANGE { sum += read(row, j); });
  if (f.hasLow)
    each(
        f.to, 0, FRIT_CHANGE { sum = atLeast(sum, splat<V>(FRIT_AT(T, &f.low))); });
  if (f.hasHigh)
    each(
        f.to, 0, FRIT_CHANGE { sum = atMost(sum, splat<V>(FRIT_AT(T, &f.high))); });
  each(
      f.to, f.stride, FRIT_CHANGE {
        T* const to = (T*)row + left + j * kLanes<V>;
        IsWhole ? store(to, sum) : store(to, f.hasHardswish ? hardswish(sum) : sum, lanes);
      });
#undef FRIT_CHANGE
  if (IsWhole && f.hasHardswish)
    applyHardswish<V, Vectors>(f.to + top * f.stride + left * sizeof(T), f.stride, Rows);
}

/// The same for sums in memory, which need fill neither a tile nor their last vector.
template <class V>
[[gnu::noinline]] void finishEdge(const Lane<V>* sums, i64 stride, i64 rows, i64 columns, const Finish& f,
                                  i64 top, i64 left) {
#pragma GCC unroll 1
  for (i64 i = 0; i < rows; ++i) {
#pragma GCC unroll 1
    for (i64 j = 0; j < columns; j += kLanes<V>) {
      V tile[1][1] = {{load<V>(sums + i * stride + j)}};
      finishTile<false>(tile, f, top + i, left + j, clip(kLanes<V>, columns - j));
    }
  }
}

}  // namespace frit
