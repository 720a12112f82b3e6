//! The core of depthwise convolutions. Each lane is a channel. A run of results stays in registers, and a pixel
//! is loaded once for all the taps of a *strip*, which are neighbours, that meet it.
//!
//! It also serves groups that are narrower than a vector. Each *member* of a group is then spread over the
//! group's lanes in turn, and has a strip of weights of its own.
namespace FRIT_NAMESPACE {
using namespace frit;

using T = ${type};
constexpr int W = kVectorBytes / sizeof(T);
constexpr int kRun = ${run}, kStrip = ${strip}, kStride = ${stride}, kPixels = (kRun - 1) * kStride + kStrip;
constexpr int kMembers = ${members};
using V = vec<T, W>;

alignas(64) T padding[W];

template <int Member, int... I>
FRIT_INLINE V spreadMember(V x, Sequence<int, I...>) {
  return __builtin_shufflevector(x, x, (I / kMembers * kMembers + Member)...);
}

/// Pixel x is padding unless x - left is below `width`.
template <bool AtEdge, int Member = 0>
FRIT_INLINE void addStrip(V (&run)[kRun], const T* pixels, i64 pixelStride, i64 left, u64 width, const T* weights,
                          i64 weightStride) {
  const T* next = pixels;
  if constexpr (Member > 0) asm volatile("" : "+r"(next));  // Keeping all pixels for the next member would spill them.
#pragma GCC unroll 128
  for (int x = 0; x < kPixels; ++x, next += pixelStride) {
    const bool isPixel = !AtEdge || u64(x - left) < width;
    const V pixel = kMembers == W ? splat<V>((isPixel ? next : padding)[Member])
                                  : spreadMember<Member>(isPixel ? load<V>(next) : V{}, Indices<W>{});
#pragma GCC unroll 8
    for (int i = 0; i < kRun; ++i) {
      const int tap = x - i * kStride;
      if (tap >= 0 && tap < kStrip) run[i] = fma(pixel, load<V>(weights + tap * weightStride), run[i]);
    }
  }
  if constexpr (Member + 1 < kMembers)
    addStrip<AtEdge, Member + 1>(run, pixels, pixelStride, left, width, weights + kStrip * weightStride, weightStride);
}

template <bool AtEdge>
[[gnu::noinline]] void sumRun(const DepthwiseTile& t, i64 top, i64 column, T* sums) {
  const Pixels image = t.pixels;
  const i64 weightStride = t.weightStride, sumStride = t.sumStride;
  const i64 linesInSum = max<i64>(kRunDepth / kMembers / t.tapsAcross, 1);
  for (i64 next = 0; next < t.channels; next += W) {
    const i64 channel = t.channels < W ? 0 : min(next, t.channels - W);  // The last vector moves back.
    const T* weights = (const T*)t.weights + channel;
    for (i64 first = 0; first < t.tapsDown; first += linesInSum) {
      V run[kRun] = {};
#pragma GCC unroll 1
      for (i64 down = first; down < min(first + linesInSum, t.tapsDown); ++down) {
        const i64 y = top + down * t.dilationDown, width = y >= image.top && y < image.bottom ? image.width : 0;
#pragma GCC unroll 1
        for (i64 across = 0; across < t.tapsAcross; across += kStrip, weights += kMembers * kStrip * weightStride) {
          const i64 x = column * kStride + across * t.dilationAcross;
          addStrip<AtEdge>(run, (const T*)image.start + y * image.lineStride + x * image.pixelStride + channel,
                           image.pixelStride, image.left - x, width, weights, weightStride);
        }
      }
      T* to = sums + channel;
#pragma GCC unroll 8
      for (int i = 0; i < kRun; ++i, to += sumStride) store(to, first > 0 ? load<V>(to) + run[i] : run[i]);
    }
  }
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const DepthwiseTile& t) {
  const Pixels& image = t.pixels;
  const i64 reach = (kRun - 1) * kStride + (t.tapsAcross - 1) * t.dilationAcross + 1;
  for (i64 line = 0; line < t.lines; ++line) {
    const i64 top = (t.firstLine + line) * t.strideDown;
    const bool isInside = top >= image.top && top + (t.tapsDown - 1) * t.dilationDown < image.bottom;
    for (i64 column = 0; column < t.columns; column += kRun) {
      T* const sums = (T*)t.sums + (line * t.columns + column) * t.sumStride;
      const i64 x = column * kStride - image.left;
      isInside && x >= 0 && x + reach <= image.width ? sumRun<false>(t, top, column, sums) : sumRun<true>(t, top, column, sums);
    }
  }
}

}  // namespace FRIT_NAMESPACE
