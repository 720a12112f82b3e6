//! Ends a pass of a split reduction. Each chunk has one cell for each vector of totals.
{
  const i64 across = ${across}, cells = p.planes.count * p.rows * across;
  const i64 cell = (t.plane * p.rows + j) * across + t.left / W, count = (t.right - t.left + W - 1) / W;
  ${shares}
  if (t.phase == ${pass}) continue;
}
