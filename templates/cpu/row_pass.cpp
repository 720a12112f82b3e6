//! One pass of a reduction whose lanes lie along the innermost reduced axis. Each block of the row has
//! accumulators of its own, which keeps the rounding error of long sums small.
${totals}
if (t.runs(${pass})) {
  ${loops} {
    ${pointers}
    for (i64 first = t.firstStep; first < t.lastStep; first += 256 * W) {
      const i64 last = clip(first + 256 * W, t.lastStep);
      ${start}
      ${lanes}
      ${finish}
    }
  }
}
${share}
${results}
