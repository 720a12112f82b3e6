// Non-maximum suppression. Each box is compared with those that have stayed so far, a vector at a time.
// needs: routines/matrix.h

namespace frit::routines {

template <class T>
FRIT_INLINE void suppress(RoutineTask<3> task) {
  using V = vec<T, kVectorBytes / sizeof(T)>;
  const Matrix<const T> boxes = task.matrix<const T>(0);
  const Matrix<u8> stays = task.matrix<u8>(2);
  // The greatest T that is not above the limit, so that comparing in T gives what comparing in f64 would.
  const f64 exact = task.matrix<const f64>(1)[0];
  T limit = T(exact);
  if (limit > exact) limit = FRIT_BITS(T, FRIT_BITS(Signed<T>, limit) + (exact > 0 ? -1 : 1));

  T* kept[4];
  for (T*& corner : kept) corner = task.take<T>(boxes.rows);
  const auto lesser = [](V a, V b) { return b < a ? b : a; };
  const auto greater = [](V a, V b) { return a < b ? b : a; };
  i64 count = 0;
  for (i64 box = 0; box < boxes.rows; ++box) {
    V own[4];
    for (int corner = 0; corner < 4; ++corner)
      own[corner] = splat<V>(kept[corner][count] = boxes(box, corner));
    const V area = (own[2] - own[0]) * (own[3] - own[1]);
    bool hidden = false;
    for (i64 first = 0; first < count && !hidden; first += kLanes<V>) {
      V other[4];
      for (int corner = 0; corner < 4; ++corner) other[corner] = *(const V*)(kept[corner] + first);
      const V shared = greater(V{}, lesser(other[2], own[2]) - greater(other[0], own[0])) *
                       greater(V{}, lesser(other[3], own[3]) - greater(other[1], own[1]));
      const V overlap = shared / ((other[2] - other[0]) * (other[3] - other[1]) + area - shared);
      hidden = any((overlap > limit) & (iota<Signed<V>>() < Signed<T>(clip(count - first, kLanes<V>))));
    }
    stays[box] = !hidden;
    count += !hidden;
  }
}

}  // namespace frit::routines
