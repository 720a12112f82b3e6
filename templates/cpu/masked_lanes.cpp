//! lanes.cpp without its main loop, for a body that runs too seldom to repay compiling it several times.
{
  ${pointers}
  for (i64 i = t.left, k = 0; i < t.right; i += W, ++k) {
    const i64 n = clip(W, t.right - i);
    const vbool active = firstLanes<vbool>(n);
    ${tail}
  }
}
