//! A parallel loop. The host's threads each run a range of it.
inParallel(call, ${extent}, [=](i64 begin, i64 end) {
  ${loop}
});
