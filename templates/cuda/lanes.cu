//! The scalar body, once for each lane, between the loads and the stores that move whole packs.
${before}
#pragma unroll
for (int l = 0; l < ${count}; ++l) {
  ${body}
}
${after}
