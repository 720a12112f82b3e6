//! A row pass whose row is a single block.
{
  const i64 first = t.firstStep, last = t.lastStep;
  ${start}
  ${lanes}
  ${finish}
}
