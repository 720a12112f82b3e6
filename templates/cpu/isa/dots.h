// The instructions that multiply words of narrow numbers. Each has a plain twin, which takes the same
// operands. No form saturates.

namespace frit {

struct Dots {
  using Floats = vec<f32, kVectorBytes / 4>;
  using Words = vec<i32, kVectorBytes / 4>;
  using Halves = vec<i16, kVectorBytes / 2>;

  /// Rounds two vectors to bfloat16s.
  FRIT_INLINE static void storeRounded(bf16* to, Floats first, Floats second) {
#ifdef __AVX512BF16__
    Words both;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(first), "v"(second));
    FRIT_AT(Words, to) = both;
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    Words both;
    asm("bfcvtn %0.4h, %1.4s\n\tbfcvtn2 %0.8h, %2.4s" : "=&w"(both) : "w"(first), "w"(second));
    FRIT_AT(Words, to) = both;
#else
    store(to, narrow<bf16>(first)), store(to + kLanes<Floats>, narrow<bf16>(second));
#endif
  }

  /// Adds to each lane the products of its two bfloat16s on the left with those on the right. Intel's
  /// processors with AMX take longer for the instruction than for its twin.
  FRIT_INLINE static Floats addPairs(Floats sums, Words left, Words right) {
#if defined(__AVX512BF16__) && !defined(__AMX_BF16__) && !defined(__AMXBF16__)
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    return sums;
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
    asm("bfdot %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(left), "w"(right));
    return sums;
#else
    using Bits = Unsigned<Words>;
    sums = fma(Floats(Bits(left) & 0xffff0000), Floats(Bits(right) & 0xffff0000), sums);
    return fma(Floats(Bits(left) << 16), Floats(Bits(right) << 16), sums);
#endif
  }

  /// Adds to each lane the products of its four unsigned bytes on the left with the signed ones on the right.
  FRIT_INLINE static Words addQuads(Words sums, Words left, Words right) {
#if defined(__AVX512VNNI__) && defined(__AVX512VL__)
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    return sums;
#elif defined(__AVXVNNI__) && !defined(__AVX512F__)
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(left), "x"(right));
    return sums;
#elif defined(__ARM_FEATURE_MATMUL_INT8)
    asm("usdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(left), "w"(right));
    return sums;
#elif defined(__ARM_FEATURE_DOTPROD)
    // sdot takes signed bytes, so the left ones lose 128. The correction is shared by a tile's rows.
    const Words signs = splat<Words>(0x80808080);
    Words lost{};
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(lost) : "w"(signs), "w"(right));
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(left ^ signs), "w"(right));
    return sub(sums, lost);
#else
    sums = addHalves(sums, widenBytes<false>(left, 0), widenBytes<true>(right, 0));
    return addHalves(sums, widenBytes<false>(left, 1), widenBytes<true>(right, 1));
#endif
  }

  /// The even or the odd bytes of each word, as 16-bit integers.
  template <bool IsSigned>
  FRIT_INLINE static Words widenBytes(Words words, bool odd) {
    const auto bits = Unsigned<Halves>(words);
    if constexpr (IsSigned) return Words(Halves(odd ? bits : bits << 8) >> 8);
    if constexpr (!IsSigned) return Words(odd ? bits >> 8 : bits & 0xff);
  }

  /// Adds to each lane the products of its two 16-bit integers on the left with those on the right.
  FRIT_INLINE static Words addHalves(Words sums, Words left, Words right) {
#ifdef __AVX2__
    Words products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(sums), "=&v"(products)
                 : "v"(left), "v"(right));
    return sums;
#else
    const auto low = [](Words x) { return Words(Unsigned<Words>(x) << 16) >> 16; };
    return sums + low(left) * low(right) + (left >> 16) * (right >> 16);
#endif
  }
};

}  // namespace frit
