// Weighted sums of a table's rows, in bags of any length. A task takes a few bags, and keeps each sum in
// registers.
// needs: routines/matrix.h

namespace frit::routines {

/// Rows are fetched this many entries early, which covers the time that memory takes to answer.
constexpr i64 kEntriesAhead = 16;

// clang-format off
template <class E> struct BagSum { using type = f32; };
template <> struct BagSum<f64> { using type = f64; };
// clang-format on

/// Sums `Count` vectors of columns from `left`, of which the last has `tail` lanes.
template <class V, int Count, class E>
FRIT_INLINE void sumBagColumns(const RoutineTask<5>& task, i64 bag, i64 left, i64 tail) {
  const Matrix<const E> table = task.matrix<const E>(0);
  const Matrix<const i64> rows = task.matrix<const i64>(1);
  const Matrix<const i64> bounds = task.matrix<const i64>(2);
  const Matrix<const Lane<V>> weights = task.matrix<const Lane<V>>(3);
  V sums[Count] = {};
  for (i64 entry = bounds[bag], end = bounds[bag + 1]; entry < end; ++entry) {
    if (entry + kEntriesAhead < rows.width)
      prefetchSpan<Count * kLanes<V>>(&table(rows[entry + kEntriesAhead], left));
    if (rows[entry] == task.setting(0)) continue;
    const E* row = &table(rows[entry], left);
    const V weight = splat<V>(weights[entry]);
#pragma GCC unroll 4
    for (int k = 0; k < Count - 1; ++k) sums[k] = fma(load<V>(row + k * kLanes<V>), weight, sums[k]);
    sums[Count - 1] = fma(load<V>(row + (Count - 1) * kLanes<V>, tail), weight, sums[Count - 1]);
  }
  Lane<V>* result = &task.matrix<Lane<V>>(4)(bag, left);
#pragma GCC unroll 4
  for (int k = 0; k < Count; ++k) store(result + k * kLanes<V>, sums[k], k == Count - 1 ? tail : kLanes<V>);
}

template <class E>
FRIT_INLINE void bag(RoutineTask<5> task) {
  using T = typename BagSum<E>::type;
  using V = vec<T, kVectorBytes / sizeof(T)>;
  constexpr i64 kWidth = kLanes<V>;
  const Matrix<const E> table = task.matrix<const E>(0);
  const i64 first = task.tile * task.p.tileWidth;
  const i64 last = first + clip(task.p.tileWidth, task.matrix<T>(4).rows - first);
  for (i64 number = first; number < last; ++number) {
    for (i64 left = 0; left < table.width && table.across != 1; ++left)
      sumBagColumns<T, 1, E>(task, number, left, 1);
    for (i64 left = 0; left < table.width && table.across == 1; left += 4 * kWidth) {
      const i64 columns = clip(4 * kWidth, table.width - left);
      const i64 tail = (columns - 1) % kWidth + 1;
      switch ((columns - 1) / kWidth) {
        case 0: sumBagColumns<V, 1, E>(task, number, left, tail); break;
        case 1: sumBagColumns<V, 2, E>(task, number, left, tail); break;
        case 2: sumBagColumns<V, 3, E>(task, number, left, tail); break;
        default: sumBagColumns<V, 4, E>(task, number, left, tail);
      }
    }
  }
}

}  // namespace frit::routines
