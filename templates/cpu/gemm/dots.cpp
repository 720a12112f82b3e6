//! A matrix product with too few columns to fill a panel. The lanes lie along the depth instead, and the
//! columns are stored like rows.
namespace FRIT_NAMESPACE {
using namespace frit;

using T = ${type};
constexpr int W = kVectorBytes / sizeof(T), kRows = 3, kColumns = 4;
using V = vec<T, W>;

template <class Load>
FRIT_INLINE void accumulate(V (&tile)[kRows][kColumns], const T* const* rows, const T* const* columns,
                            Load at) {
  const V left[kRows] = {at(rows[0]), at(rows[1]), at(rows[2])};
#pragma GCC unroll 4
  for (int j = 0; j < kColumns; ++j) {
    V right = at(columns[j]);
    Isa::keepInRegister(right);
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) tile[i][j] = fma(left[i], right, tile[i][j]);
  }
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const BlockProduct& b) {
  const auto rowAt = [&](i64 row) {
    return (const T*)b.left + b.rows.offsets[min(row, b.rows.count - 1)] + b.runs->offset;
  };
  for (i64 top = 0; top < b.rows.count; top += kRows) {
    const T* rows[kRows] = {rowAt(top), rowAt(top + 1), rowAt(top + 2)};
    for (i64 left = 0; left < b.columns; left += kColumns) {
      const T* columns[kColumns];
      for (int j = 0; j < kColumns; ++j)
        columns[j] = (const T*)(b.right.start + min(left + j, b.columns - 1) * b.right.stride);
      V tile[kRows][kColumns] = {};
      const T* next = rowAt(top + kRows + left / kColumns % kRows);
      i64 k = 0;
      for (; k + W <= b.depth; k += W) {
        prefetch(next + k);
        accumulate(tile, rows, columns, [&](const T* p) { return load<V>(p + k); });
      }
      if (k < b.depth)
        accumulate(tile, rows, columns, [&](const T* p) { return load<V>(p + k, b.depth - k); });

      T totals[kRows][kColumns];
#pragma GCC unroll 12
      for (int n = 0; n < kRows * kColumns; ++n)
        totals[n / kColumns][n % kColumns] = reduceLanes(tile[n / kColumns][n % kColumns], Add{});
      for (int i = 0; i < kRows; ++i) {
        T* sums = (T*)b.sums + (top + i) * b.sumStride + left;
        for (int j = 0; j < kColumns; ++j) sums[j] = b.adds ? sums[j] + totals[i][j] : totals[i][j];
      }
    }
  }
}

}  // namespace FRIT_NAMESPACE
