//! One block of steps of a column pass, for the columns that the lanes hold.
${start}
for (i64 r = first; r < last; ++r) {
  ${body}
}
${finish}
