//! One pass of a reduction whose lanes lie along the innermost reduced axis. Each block of the row has
//! accumulators of its own, which keeps the rounding error of long sums small.
for (i64 first = t.firstStep; first < t.lastStep; first += kBlockVectors * W) {
  const i64 last = clip(first + kBlockVectors * W, t.lastStep);
  ${start}
  ${lanes}
  ${finish}
}
