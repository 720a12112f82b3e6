//! One pass over the reduced axes. Steps past the end repeat the last one, so no branch holds up the loads.
for (I block = first; block < ${end}; block += kUnrolled * kTeam) {
  ${start}
#pragma unroll
  for (int u = 0; u < kUnrolled; ++u) {
    const bool active = block + u * kTeam + member < last;
    I rest = active ? block + u * kTeam + member : last - 1;
    ${body}
  }
  ${finish}
}
