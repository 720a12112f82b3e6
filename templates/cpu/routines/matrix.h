// How a routine sees its operands and its result: as one matrix for each slot.
// needs: loops.h

namespace frit::routines {

template <class T>
struct Matrix {
  T* first;
  i64 rows, width;
  i64 down, across;  ///< The strides.

  FRIT_INLINE T& operator()(i64 row, i64 column) const { return first[row * down + column * across]; }
  FRIT_INLINE T& operator[](i64 column) const { return first[column * across]; }
};

/// One task of a routine with this many slots. The scalars are the rows and the width of each slot, and then
/// the settings.
template <int Slots>
struct RoutineTask {
  const Params& p;
  Addresses<Slots> plane;
  i64 tile;  ///< Which part of the matrices it works on.
  char* scratch;

  template <class T>
  FRIT_INLINE Matrix<T> matrix(int slot) const {
    return {(T*)plane.at[slot], p.scalars[2 * slot], p.scalars[2 * slot + 1], p.slots[slot].row,
            p.slots[slot].lane};
  }
  FRIT_INLINE i64 setting(i64 number) const { return p.scalars[2 * Slots + number]; }

  /// Takes an array from the scratch memory. It starts on a cache line, and has room for one vector more.
  template <class T>
  FRIT_INLINE T* take(i64 count) {
    T* array = (T*)scratch;
    scratch += (count * sizeof(T) + 127) / 64 * 64;
    return array;
  }
};

}  // namespace frit::routines
