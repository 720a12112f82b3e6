//! lanes.cpp where one vector holds all the elements. The compiler then makes the mask once for all rows.
{
  ${pointers}
  const i64 i = ${first}, k = 0, n = ${last} - i;
  const vbool active = firstLanes<vbool>(n);
  ${tail}
}
