//! One pass of a reduction, scan or scatter whose lanes lie along a parallel axis. It sweeps the tile's width
//! once for each block of steps, so that memory is read nearly in order, and keeps its totals in scratch arrays.
for (i64 first = t.firstStep; first < t.lastStep; first += p.blockSteps) {
  const i64 last = clip(first + p.blockSteps, t.lastStep);
  ${loads}
  ${lanes}
  ${stores}
}
