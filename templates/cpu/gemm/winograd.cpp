//! The three transforms of a Winograd convolution, with channels or filters in the lanes. See blocks.h.
namespace FRIT_NAMESPACE {
using namespace frit;

using E = ${element};
using T = ${type};
constexpr int W = kVectorBytes / sizeof(T), kPanelWidth = ${width};
using V = vec<T, W>;

constexpr int kSide = ${side}, kPatch = kSide + 2;

/// One line or column of a patch. The larger transforms evaluate at 0, 1, -1, 2, -2 and infinity.
struct Line {
  V at[6];
};

FRIT_INLINE V plus(V sum, T factor, V x) { return fma(splat<V>(factor), x, sum); }

FRIT_INLINE Line spreadTaps(V a, V b, V c) {
  if constexpr (kSide == 2) {
    const V mean = (a + c) * T(0.5);
    return {a, plus(mean, 0.5, b), plus(mean, -0.5, b), c};
  } else {
    const V even = plus(a, 4, c);
    return {a / T(4), (a + c + b) / T(-6), (a + c - b) / T(-6), plus(even, 2, b) / T(24), plus(even, -2, b) / T(24), c};
  }
}

FRIT_INLINE Line spreadPixels(const Line& line) {
  const auto& [a, b, c, d, e, f] = line.at;
  if constexpr (kSide == 2) return {a - c, b + c, c - b, b - d};
  const V even = plus(e, -4, c), odd = plus(d, -4, b), evens = e - c, odds = d - b;
  return {plus(plus(e, -5, c), 4, a), even + odd, even - odd, plus(evens, 2, odds), plus(evens, -2, odds), plus(plus(f, -5, d), 4, b)};
}

FRIT_INLINE Line gatherSums(const Line& line) {
  const auto& [a, b, c, d, e, f] = line.at;
  if constexpr (kSide == 2) return {a + b + c, b - c - d};
  return {a + (b + c) + (d + e), plus(b - c, 2, d - e), plus(b + c, 4, d + e), plus(b - c + f, 8, d - e)};
}

template <class At>
FRIT_INLINE Line lineOf(At at) {
  if constexpr (kSide == 2) return {at(0), at(1), at(2), at(3)};
  if constexpr (kSide == 4) return {at(0), at(1), at(2), at(3), at(4), at(5)};
}

[[gnu::noinline]] void transformFilters(const WinogradFilters f) {
  for (i64 channel = 0; channel < f.channels; ++channel) {
#pragma GCC unroll 1
    for (i64 lane = 0; lane < f.width; lane += W) {
      const auto column = [&](int j) {
        const T* from = (const T*)f.from + (channel * f.channelStep + j * f.acrossStep) * f.width + lane;
        const i64 down = f.downStep * f.width;
        return spreadTaps(load<V>(from), load<V>(from + down), load<V>(from + 2 * down));
      };
      const Line left = column(0), middle = column(1), right = column(2);
      T* to = (T*)f.to + channel * f.width + lane;
#pragma GCC unroll 6
      for (int i = 0; i < kPatch; ++i) {
        const Line line = spreadTaps(left.at[i], middle.at[i], right.at[i]);
#pragma GCC unroll 6
        for (int j = 0; j < kPatch; ++j, to += f.channels * f.width) store(to, line.at[j]);
      }
    }
  }
}

[[gnu::noinline]] void transformPatches(const WinogradPatches p) {
  const Pixels& image = p.pixels;
  for (i64 tile = 0; tile < p.tiles; ++tile) {
    u64 across = 0, inside = 0;  // A bit for each pixel that is not padding.
    for (int j = 0; j < kPatch; ++j) across |= u64(u64(kSide * tile + j - image.left) < u64(image.width)) << j;
    for (int i = 0; i < kPatch; ++i) inside |= (i >= image.top && i < image.bottom ? across : 0) << kPatch * i;
#pragma GCC unroll 1
    for (i64 next = 0; next < p.channels; next += W) {
      const i64 channel = min(next, p.channels - W);  // The last vector moves back.
      Line columns[kPatch];
#pragma GCC unroll 6
      for (int j = 0; j < kPatch; ++j) {
        const T* from = (const T*)image.start + (kSide * tile + j) * image.pixelStride + channel;
        columns[j] = spreadPixels(lineOf([&](int i) { return inside >> (kPatch * i + j) & 1 ? load<V>(from + i * image.lineStride) : V{}; }));
      }
      T* to = (T*)p.to + tile * p.rowStride + channel;
#pragma GCC unroll 6
      for (int i = 0; i < kPatch; ++i) {
        const Line line = spreadPixels(lineOf([&](int j) { return columns[j].at[i]; }));
#pragma GCC unroll 6
        for (int j = 0; j < kPatch; ++j, to += p.matrixStride) store(to, line.at[j]);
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
  // Backward, so that where the last tile overhangs a line, the next line then overwrites it.
  for (i64 x = (s.columns - 1) / kSide * kSide; x >= 0; x -= kSide) {
#pragma GCC unroll 1
    for (i64 lane = 0; lane < s.filters; lane += W) {
      const T* from = (const T*)s.from + x / kSide * kPanelWidth + lane;
      Line columns[kPatch];
#pragma GCC unroll 6
      for (int j = 0; j < kPatch; ++j, from += s.matrixStride)
        columns[j] = gatherSums(lineOf([&](int i) { return load<V>(from + i * kPatch * s.matrixStride); }));
#pragma GCC unroll 4
      for (int i = 0; i < kSide; ++i) {
        const Line line = gatherSums(lineOf([&](int j) { return columns[j].at[i]; }));
        V sum = line.at[0];
#pragma GCC unroll 4
        for (int j = 0; j < kSide; ++j) {
          store((T*)s.results + (i * s.columns + x + j) * kPanelWidth + lane, line.at[j]);
          if (j > 0) sum += line.at[j];
        }
        total += sum;
      }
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
