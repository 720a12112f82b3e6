//! A vectorized loop: whole vectors, and then a masked one.
{
  constexpr int W = ${lanes};
  using vi32 = vec<i32, W>;
  using vi64 = vec<i64, W>;
  using vf32 = vec<f32, W>;
  using vf64 = vec<f64, W>;
  using vbool = vec<${mask}, W>;
  i64 ${i} = 0;
  ${pragma}
  for (; ${i} + W <= ${extent}; ${i} += W) {
    ${body}
  }
  ${tail}
}
