// Vectors of FRIT_VECTOR_BYTES on any processor, lane by lane. `frit build` packs the weights of another
// processor with it.

#ifdef FRIT_VECTOR_BYTES
#undef FRIT_ISA
#undef FRIT_LIBMVEC
#define FRIT_ISA StandIn

namespace frit {

struct StandIn : Portable {
  static constexpr int kVectorBytes = FRIT_VECTOR_BYTES;
  static constexpr bool kHasBitMasks = true;

  template <class M>
  FRIT_INLINE static u16 laneBits(M mask) {
    u16 bits = 0;
    for (int i = 0; i < kLanes<M>; ++i) bits |= (mask[i] != 0) << i;
    return bits;
  }

  template <class M>
  FRIT_INLINE static bool any(M mask) {
    return laneBits(mask);
  }

  template <class S>
  FRIT_INLINE static S loadLanes(const void* p, u16 lanes) {
    S stored{};
    for (int i = 0; i < kLanes<S>; ++i) {
      if (lanes >> i & 1) stored[i] = FRIT_AT(Lane<S>, (const u8*)p + i * sizeof(Lane<S>));
    }
    return stored;
  }

  template <class S>
  FRIT_INLINE static void storeLanes(void* p, S x, u16 lanes) {
    for (int i = 0; i < kLanes<S>; ++i) {
      if (lanes >> i & 1) FRIT_AT(Lane<S>, (u8*)p + i * sizeof(Lane<S>)) = x[i];
    }
  }

  template <class S, class M>
  FRIT_INLINE static S loadMasked(const void* p, M mask) {
    return loadLanes<S>(p, laneBits(mask));
  }
};

}  // namespace frit
#endif
