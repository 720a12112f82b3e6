//! A matrix product with too few columns to fill a panel. The lanes lie along the depth instead, and the
//! columns are stored like rows.
namespace FRIT_NAMESPACE {
using namespace frit;

using T = ${type};
constexpr int W = kVectorBytes / sizeof(T), kColumns = ${columns}, kRows = kColumns == 1 || ${vectors} > 2 ? 6 : 3;
using V = vec<T, W>;

alignas(64) T padding[kRunDepth];

template <class Load>
FRIT_INLINE void accumulate(V (&tile)[kRows][kColumns], const T* const* rows, const T* const* columns,
                            Load at) {
  V left[kRows];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) left[i] = at(rows[i]);
#pragma GCC unroll 4
  for (int j = 0; j < kColumns; ++j) {
    V right = at(columns[j]);
    Isa::keepInRegister(right);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) tile[i][j] = fma(left[i], right, tile[i][j]);
  }
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const BlockProduct& b) {
  const auto rowAt = [&](i64 row, const DepthRun& run) {
    row = min(row, b.rows.count - 1);
    return b.outside && (b.rows.guards[row] + run.guard) & b.outside ? padding : (const T*)b.left + b.rows.offsets[row] + run.offset;
  };
  for (i64 top = 0; top < b.rows.count; top += kRows) {
    for (i64 left = 0; left < b.columns; left += kColumns) {
      const T* columns[kColumns];
      for (int j = 0; j < kColumns; ++j)
        columns[j] = (const T*)(b.right.start + min(left + j, b.columns - 1) * b.right.stride);
      V tile[kRows][kColumns] = {};
      for (const DepthRun* run = b.runs; run != b.runsEnd; ++run) {
        const T* rows[kRows];
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) rows[i] = rowAt(top + i, *run);
        const T* next = rowAt(top + kRows + left / kColumns % kRows, *run);
        const i64 length = run->length;
        i64 k = 0;
        for (; k + W <= length; k += W) {
          prefetch(next + k);
          accumulate(tile, rows, columns, [&](const T* p) { return load<V>(p + k); });
        }
        if (k < length) accumulate(tile, rows, columns, [&](const T* p) { return load<V>(p + k, length - k); });
        for (int j = 0; j < kColumns; ++j) columns[j] += length;
      }

      T totals[kRows][kColumns];
#pragma GCC unroll 24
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
