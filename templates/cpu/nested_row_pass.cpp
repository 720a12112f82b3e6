//! A row pass over several reduced axes. Where rows are short, a block holds a run of them.
for (i64 loop = t.firstLoop, run; loop < t.lastLoop; loop += run) {
  run = clip(clip(p.blockLoops, t.lastLoop - loop), p.loops.extents[0] - loop % p.loops.extents[0]);
  const Addresses outer(plane, p.loops, loop);
  for (i64 first = t.firstStep; first < t.lastStep; first += kBlockVectors * W) {
    const i64 last = clip(first + kBlockVectors * W, t.lastStep);
    ${start}
    for (i64 l = 0; l < run; ++l) {
      const auto inner = outer.moved(p.loops.strides, l);
      ${lanes}
    }
    ${finish}
  }
}
