// The fast Fourier transform, in Stockham's form, which needs no reordering. Each lane of a vector takes one
// row, so every length runs on whole vectors.
// needs: routines/matrix.h

namespace frit::routines {

template <class V>
struct Pair {
  V real, imaginary;

  FRIT_INLINE Pair operator+(const Pair& b) const { return {real + b.real, imaginary + b.imaginary}; }
  FRIT_INLINE Pair operator-(const Pair& b) const { return {real - b.real, imaginary - b.imaginary}; }
  FRIT_INLINE Pair operator*(const Pair<Lane<V>>& b) const {
    return {real * b.real - imaginary * b.imaginary, real * b.imaginary + imaginary * b.real};
  }
};

/// One pass: splits each of `stride` interleaved transforms into `radix` shorter ones.
template <class V, class T>
void splitTransforms(const Pair<V>* from, Pair<V>* to, Matrix<const T> roots, i64 stride, i64 radix) {
  const auto root = [&](i64 power) { return Pair<T>{roots(power, 0), roots(power, 1)}; };
  const i64 gap = roots.rows / radix;
  for (i64 start = 0; start < gap; start += stride) {
    for (i64 k = 0; k < stride; ++k) {
      const Pair<V>* in = from + start + k;
      Pair<V>* out = to + start * radix + k;
      if (radix == 4) {
        const Pair<V> even = in[0] + in[2 * gap], evenRest = in[0] - in[2 * gap];
        const Pair<V> odd = in[gap] + in[3 * gap], oddRest = in[gap] - in[3 * gap];
        const Pair<V> turned{oddRest.imaginary, -oddRest.real};
        out[0] = even + odd;
        out[stride] = (evenRest + turned) * root(start);
        out[2 * stride] = (even - odd) * root(2 * start);
        out[3 * stride] = (evenRest - turned) * root(3 * start);
        continue;
      }
      for (i64 part = 0; part < radix; ++part) {
        Pair<V> sum = in[0];
        for (i64 term = 1, power = 0; term < radix; ++term) {
          power += power + part < radix ? part : part - radix;
          sum = sum + in[term * gap] * root(power * gap);
        }
        out[part * stride] = sum * root(part * start);
      }
    }
  }
}

/// Transforms `count` rows from `top`, which fit in the lanes of V.
template <class V>
void transformRows(RoutineTask<4> task, i64 top, i64 count) {
  using T = Lane<V>;
  using Lanes = Unaligned<T>;
  const Matrix<const T> real = task.matrix<const T>(0);
  const Matrix<const T> imaginary = task.matrix<const T>(1);
  const Matrix<T> result = task.matrix<T>(3);
  const i64 length = real.width;
  const bool isComplex = task.setting(0);
  Pair<V>* terms = task.take<Pair<V>>(length);
  Pair<V>* spare = task.take<Pair<V>>(length);
  for (i64 k = 0; k < length; ++k) {
    terms[k] = {V{}, V{}};
    for (i64 lane = 0; lane < count; ++lane) {
      ((Lanes*)&terms[k].real)[lane].value = real(top + lane, k);
      if (isComplex) ((Lanes*)&terms[k].imaginary)[lane].value = imaginary(top + lane, k);
    }
  }
  for (i64 stride = 1, radix = 4; stride < length; stride *= radix) {
    if (length / stride % 4 != 0) radix = 2;
    while (length / stride % radix != 0) ++radix;
    splitTransforms(terms, spare, task.matrix<const T>(2), stride, radix);
    Pair<V>* const done = spare;
    spare = terms;
    terms = done;
  }
  for (i64 lane = 0; lane < count; ++lane) {
    for (i64 k = 0; k < result.width; ++k)
      result(top + lane, k) = ((const Lanes*)terms)[k * kLanes<V> + lane].value;
  }
}

template <class T>
FRIT_INLINE void fourier(RoutineTask<4> task) {
  const i64 top = task.tile * task.p.tileWidth;
  if (task.p.tileWidth == 1) return transformRows<T>(task, top, 1);
  transformRows<vec<T, kVectorBytes / sizeof(T)>>(task, top,
                                                  clip(task.p.tileWidth, task.matrix<T>(3).rows - top));
}

}  // namespace frit::routines
