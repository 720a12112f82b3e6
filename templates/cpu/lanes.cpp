//! Runs a body over the elements from `first` to `last`. The main loop takes ${copies} whole vectors at a time,
//! which hides their latency; only the tail is masked. `k` counts vectors, to index scratch arrays.
{
  ${pointers}
  i64 i = ${first}, k = ${vector};
  for (; i + ${copies} * W <= ${last}; i += ${copies} * W, k += ${copies}) {
    ${main}
  }
  for (; i < ${last}; i += W, ++k) {
    const i64 n = clip(W, ${last} - i);
    const vbool active = firstLanes<vbool>(n);
    ${tail}
  }
}
