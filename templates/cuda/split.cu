//! A pass of a split reduction. Its own launch leaves each chunk's totals in the workspace, for the later ones.
if (p.phase == ${pass}) {
  ${steps}
} else {
  for (I chunk = member; chunk < p.chunks; chunk += kTeam) {
    ${gather}
  }
}
${results}
if (p.phase == ${pass}) {
  if (!live || member > 0) return;
  ${share}
  return;
}
