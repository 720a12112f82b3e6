//! Gathers a block of a matrix for the core: it widens halves, unfolds a convolution's windows and writes out
//! their padding. Only the method that suits the matrix's strides is compiled.
namespace FRIT_NAMESPACE {
using namespace frit;

using E = ${element};
using T = ${type};
constexpr int W = kVectorBytes / sizeof(T), kPanelWidth = ${vectors} * W;
using V = vec<T, W>;
using M = Signed<V>;

FRIT_INLINE T* targetOf(const Packing& p, i64 lane) {
  return (T*)p.to + (p.panelStride ? lane / kPanelWidth * p.panelStride + lane % kPanelWidth : lane);
}

/// Fills lanes `first` to `last` of the vector at `lane` in some lines, from elements that lie Step apart.
template <int Step>
FRIT_INLINE void packPiece(const Packing p, T* to, i64 top, i64 bottom, i64 lane, i64 first, i64 last) {
  const E* from = (const E*)p.from + p.lanes.offsets[lane + first] - first * Step;
  if (Step == 1 && !p.outside && last - first == W) {
    for (i64 line = top; line < bottom; ++line)
      store(to + line * p.lineStride, load<V>(from + p.lines.offsets[line]));
    return;
  }
  const M inside = (iota<M>() >= splat<M>(first)) & firstLanes<M>(last);
  const M own = p.outside ? load<M>((const i32*)p.lanes.guards + lane, last) : M{};
  M wanted[Step] = {inside}, guards[Step] = {own};
  if constexpr (Step == 2) {
    wanted[0] = spreadLanes<0>(inside, Indices<W>{}), wanted[1] = spreadLanes<1>(inside, Indices<W>{});
    guards[0] = spreadLanes<0>(own, Indices<W>{}), guards[1] = spreadLanes<1>(own, Indices<W>{});
  }
  for (i64 line = top; line < bottom; ++line) {
    const E* source = from + p.lines.offsets[line];
    const M guard = splat<M>(p.outside ? p.lines.guards[line] : 0);
    const auto part = [&](int k) {
      const M isPixel = (add(guards[k], guard) & splat<M>(p.outside)) == 0;
      return loadMasked<V>(source + k * W, M(wanted[k] & isPixel));
    };
    V x = part(0);
    if constexpr (Step == 2) x = pickLanes<0, 2>(x, part(1), Indices<W>{});
    store(to + line * p.lineStride, first == 0 ? x : V(M(x) | M(load<V>(to + line * p.lineStride))));
  }
}

/// For lanes that lie Step apart within each run.
template <int Step>
FRIT_INLINE void packRuns(const Packing& p) {
  // A few lines at a time read memory nearly in order, and stay in the cache for the pieces that share them.
  const i64 height = p.outside || Step > 1 ? 36 : 8;
  for (i64 top = 0; top < p.lines.count; top += height) {
    const i64 bottom = min(top + height, p.lines.count);
    for (i64 lane = 0, runEnd = p.lanes.run - p.lanes.phase; lane < p.lanes.count;) {
      const i64 start = lane / W * W, end = min(min(start + W, runEnd), p.lanes.count);
      packPiece<Step>(p, targetOf(p, start), top, bottom, start, lane - start, end - start);
      if (end == runEnd) runEnd += p.lanes.run;
      lane = end;
    }
  }
}

/// Transposes a square by exchanging ever smaller blocks across its diagonal.
template <int Size, int... I>
FRIT_INLINE void transpose(V (&x)[W], Sequence<int, I...> lanes) {
#pragma GCC unroll 16
  for (int row = 0; row < W; ++row) {
    if (row & Size) continue;
    const V upper = x[row], lower = x[row + Size];
    x[row] = __builtin_shufflevector(upper, lower, (I & Size ? W + I - Size : I)...);
    x[row + Size] = __builtin_shufflevector(upper, lower, (I & Size ? W + I : I + Size)...);
  }
  if constexpr (Size > 1) transpose<Size / 2>(x, lanes);
}

/// For a matrix without padding whose lines are consecutive, in runs of at least W.
template <int... I>
FRIT_INLINE void packTransposed(const Packing p, Sequence<int, I...> lanes) {
  for (i64 lane = 0; lane < p.lanes.count; lane += W) {
    const E* from[W] = {(const E*)p.from + p.lanes.offsets[min(lane + I, p.lanes.count - 1)]...};
    T* to = targetOf(p, lane);
    for (i64 line = 0, runEnd = p.lines.run - p.lines.phase; line < p.lines.count;) {
      // The last square of a run moves back, so as not to read beyond it.
      const i64 back = max<i64>(line + W - runEnd, 0), offset = p.lines.offsets[line] - back;
      const i64 height = min(W - back, p.lines.count - line);
      V x[W] = {load<V>(from[I] + offset)...};
      transpose<W / 2>(x, lanes);
      if (height == W) {
        (store(to + (line + I) * p.lineStride, x[I]), ...);
      } else {
        const V rest[W] = {x[I]...};
#pragma GCC unroll 1
        for (i64 k = 0; k < height; ++k) store(to + (line + k) * p.lineStride, rest[back + k]);
      }
      line += height;
      if (line == runEnd) runEnd += p.lines.run;
    }
  }
}

/// For any strides.
FRIT_INLINE void packElements(const Packing p) {
  for (i64 lane = 0; lane < (p.lanes.count + W - 1) / W * W; ++lane) {
    const i64 source = min(lane, p.lanes.count - 1);
    const E* from = (const E*)p.from + p.lanes.offsets[source];
    T* to = targetOf(p, lane);
    for (i64 line = 0; line < p.lines.count; ++line) {
      const bool inside = !p.outside || !((p.lanes.guards[source] + p.lines.guards[line]) & p.outside);
      to[line * p.lineStride] = loadMasked<T>(from + p.lines.offsets[line], inside);
      asm("");  // Vectorising this would cost more compile time than it saves.
    }
  }
}

extern "C" [[gnu::visibility("default")]] void FRIT_KERNEL(const Packing& p) { ${method}; }

}  // namespace FRIT_NAMESPACE
