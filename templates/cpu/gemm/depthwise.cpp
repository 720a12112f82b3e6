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

/// So many strips make one sum, whose products are added in order.
constexpr int kStripsInSum = kRunDepth / kMembers / kStrip;

struct Strip {
  const T *pixels, *weights;  ///< Of the first channel.
  i64 first, end;             ///< The pixels that are not padding. The others are left out.
};

template <int Member, int... I>
FRIT_INLINE V spreadMember(V x, Sequence<int, I...>) {
  return __builtin_shufflevector(x, x, (I / kMembers * kMembers + Member)...);
}

template <bool AtEdge, int Member = 0>
FRIT_INLINE void addStrip(V (&run)[kRun][1], const Strip& strip, i64 channel, i64 pixelStride, i64 weightStride) {
  const i64 first = strip.first, end = strip.end;
  const T* next = strip.weights + Member * kStrip * weightStride + channel;
  V weights[kStrip];
  const T* pixels = strip.pixels + channel;
#pragma GCC unroll 128
  for (int x = 0; x < kPixels; ++x, pixels += pixelStride) {
    asm volatile("" : "+r"(pixels));  // g++ would keep each pixel's address, and all pixels for the next member.
    if (x < kStrip) weights[x] = load<V>(next), next += weightStride;
    if (AtEdge && x >= end) break;
    if (AtEdge && __builtin_expect(x < first, 0)) continue;
    const V pixel = kMembers == W ? splat<V>(pixels[Member]) : spreadMember<Member>(load<V>(pixels), Indices<W>{});
#pragma GCC unroll 8
    for (int i = 0; i < kRun; ++i) {
      const int tap = x - i * kStride;
      if (tap >= 0 && tap < kStrip) run[i][0] = fma(pixel, weights[tap], run[i][0]);
    }
  }
  if constexpr (Member + 1 < kMembers) addStrip<AtEdge, Member + 1>(run, strip, channel, pixelStride, weightStride);
}

template <bool AtEdge>
[[gnu::noinline]] void sumRun(const DepthwiseTile& t, const Strip* strips, const Strip* end, i64 result, bool adds,
                              const Finish* finish) {
  const i64 pixelStride = t.pixels.pixelStride, weightStride = t.weightStride;
  const i64 channels = t.channels, last = max<i64>(channels - W, 0);
#pragma GCC unroll 1
  for (i64 next = 0; next < channels; next += W) {
    const i64 channel = min(next, last);  // The last vector moves back.
    V run[kRun][1] = {};
#pragma GCC unroll 1
    for (const Strip* strip = strips; strip != end; ++strip) addStrip<AtEdge>(run, *strip, channel, pixelStride, weightStride);
    if (finish != nullptr) {
      finishTile<true>(run, *finish, result, channel);
      continue;
    }
    const i64 stride = t.sumStride;
    const auto isNew = iota<Signed<V>>() >= splat<Signed<V>>(next - channel);
    T* to = (T*)t.sums + result * stride + channel;
#pragma GCC unroll 8
    for (int i = 0; i < kRun; ++i, to += stride) store(to, adds ? load<V>(to) + V(Signed<V>(run[i][0]) & isNew) : run[i][0]);
  }
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const DepthwiseTile& t) {
  const Pixels& image = t.pixels;
  const i64 stripsAcross = t.tapsAcross / kStrip, count = t.tapsDown * stripsAcross;
  const bool isWhole = t.columns >= kRun && t.channels >= W && count <= kStripsInSum;
  const Finish* const finish = isWhole ? t.finish : nullptr;
  Strip strips[kStripsInSum];
  for (i64 line = 0; line < t.lines; ++line) {
    for (i64 next = 0; next < t.columns; next += kRun) {
      const i64 column = isWhole ? min(next, t.columns - kRun) : next;  // So does the last run.
      for (i64 done = 0, down = 0, across = 0; done < count;) {
        const bool adds = done > 0;
        bool atEdge = false;
        Strip* end = strips;
#pragma GCC unroll 1
        for (const i64 stop = min(done + kStripsInSum, count); done < stop; ++done) {
          const i64 y = (t.firstLine + line) * t.strideDown + down * t.dilationDown;
          const i64 x = column * kStride + across * kStrip * t.dilationAcross;
          *end = {(const T*)image.start + y * image.lineStride + x * image.pixelStride,
                  (const T*)t.weights + done * kMembers * kStrip * t.weightStride, image.left - x, image.left + image.width - x};
          if (y >= image.top && y < image.bottom) atEdge |= end->first > 0 || end->end < kPixels, ++end;
          if (++across == stripsAcross) across = 0, ++down;
        }
        (atEdge ? sumRun<true> : sumRun<false>)(t, strips, end, line * t.columns + column, adds, finish);
      }
    }
  }
  if (finish != t.finish) finishEdge<V>((T*)t.sums, t.sumStride, t.lines * t.columns, t.channels, *t.finish, 0, 0);
}

}  // namespace FRIT_NAMESPACE
