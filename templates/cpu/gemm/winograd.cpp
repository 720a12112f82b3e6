//! The three transforms of a Winograd convolution, with channels or filters in the lanes. See blocks.h.
namespace FRIT_NAMESPACE {
using namespace frit;

using E = ${element};
using T = ${type};
constexpr int W = kVectorBytes / sizeof(T), kPanelWidth = ${width};
using V = vec<T, W>;

struct Four {
  V at[4];
};

FRIT_INLINE Four spreadTaps(V a, V b, V c) {
  const V mean = (a + c) * T(0.5);
  return {a, fma(b, splat<V>(0.5), mean), fma(b, splat<V>(-0.5), mean), c};
}

FRIT_INLINE Four spreadPixels(V a, V b, V c, V d) { return {a - c, b + c, c - b, b - d}; }

[[gnu::noinline]] void transformFilters(const WinogradFilters f) {
  for (i64 channel = 0; channel < f.channels; ++channel) {
#pragma GCC unroll 1
    for (i64 lane = 0; lane < f.width; lane += W) {
      const auto column = [&](int j) {
        const T* from = (const T*)f.from + (channel * f.channelStep + j * f.acrossStep) * f.width + lane;
        const i64 down = f.downStep * f.width;
        return spreadTaps(load<V>(from), load<V>(from + down), load<V>(from + 2 * down));
      };
      const Four left = column(0), middle = column(1), right = column(2);
      T* to = (T*)f.to + channel * f.width + lane;
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const Four line = spreadTaps(left.at[i], middle.at[i], right.at[i]);
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j, to += f.channels * f.width) store(to, line.at[j]);
      }
    }
  }
}

[[gnu::noinline]] void transformPatches(const WinogradPatches p) {
  const Pixels& image = p.pixels;
  for (i64 tile = 0; tile < p.tiles; ++tile) {
    u32 across = 0, inside = 0;  // A bit for each pixel that is not padding.
    for (int j = 0; j < 4; ++j) across |= u32(u64(2 * tile + j - image.left) < u64(image.width)) << j;
    for (int i = 0; i < 4; ++i) inside |= (i >= image.top && i < image.bottom ? across : 0) << 4 * i;
#pragma GCC unroll 1
    for (i64 next = 0; next < p.channels; next += W) {
      const i64 channel = min(next, p.channels - W);  // The last vector moves back.
      const auto column = [&](int j) {
        const T* from = (const T*)image.start + (2 * tile + j) * image.pixelStride + channel;
        const auto at = [&](int i) { return inside >> (4 * i + j) & 1 ? load<V>(from + i * image.lineStride) : V{}; };
        return spreadPixels(at(0), at(1), at(2), at(3));
      };
      const Four a = column(0), b = column(1), c = column(2), d = column(3);
      T* to = (T*)p.to + tile * p.rowStride + channel;
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const Four line = spreadPixels(a.at[i], b.at[i], c.at[i], d.at[i]);
#pragma GCC unroll 4
        for (int j = 0; j < 4; ++j, to += p.matrixStride) store(to, line.at[j]);
      }
    }
  }
}

/// The transforms subtract, so they turn an infinity into NaN. This sums such results the plain way.
[[gnu::noinline, gnu::cold]] void redoUnlessFinite(const WinogradSums& s) {
  const Pixels& image = s.pixels;
  const i64* step = s.weightStrides;
  for (i64 n = 0; n < s.lines * s.columns * s.filters; ++n) {
    const i64 filter = n % s.filters, pixel = n / s.filters;
    T& sum = ((T*)s.results)[pixel * kPanelWidth + filter];
    if (sum - sum == 0) continue;
    sum = 0;
    for (i64 tap = 0; tap < 9 * s.channels && sum == sum; ++tap) {
      const i64 y = pixel / s.columns + tap / 3 % 3, x = pixel % s.columns + tap % 3;
      const E* from = (const E*)image.start + tap / 9 * s.channelStride + y * image.lineStride + x * image.pixelStride;
      sum += loadMasked<T>(from, y >= image.top && y < image.bottom && u64(x - image.left) < u64(image.width)) *
             load<T>((const E*)s.weights + filter * step[0] + tap / 9 * step[1] + tap / 3 % 3 * step[2] + tap % 3 * step[3]);
    }
  }
}

[[gnu::noinline]] void transformSums(const WinogradSums s) {
  V total{};
  // Backward, so that where the last tile overhangs the first line, the second line then overwrites it.
  for (i64 x = (s.columns - 1) / 2 * 2; x >= 0; x -= 2) {
#pragma GCC unroll 1
    for (i64 lane = 0; lane < s.filters; lane += W) {
      const T* from = (const T*)s.from + x / 2 * kPanelWidth + lane;
      V even[4], odd[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i, from += 4 * s.matrixStride) {
        const auto at = [&](int j) { return load<V>(from + j * s.matrixStride); };
        even[i] = at(0) + at(1) + at(2), odd[i] = at(1) - at(2) - at(3);
      }
      T* const upper = (T*)s.results + x * kPanelWidth + lane;
      T* const lower = upper + s.columns * kPanelWidth;
      const V a = even[0] + even[1] + even[2], b = odd[0] + odd[1] + odd[2];
      const V c = even[1] - even[2] - even[3], d = odd[1] - odd[2] - odd[3];
      store(upper, a), store(upper + kPanelWidth, b), store(lower, c), store(lower + kPanelWidth, d);
      total += (a + b) + (c + d);
    }
  }
  if (any(Signed<V>(total - total != 0))) redoUnlessFinite(s);
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(WinogradPart part, const void* work) {
  if (part == WinogradPart::Filters) transformFilters(*(const WinogradFilters*)work);
  if (part == WinogradPart::Patches) transformPatches(*(const WinogradPatches*)work);
  if (part == WinogradPart::Sums) transformSums(*(const WinogradSums*)work);
}

}  // namespace FRIT_NAMESPACE
