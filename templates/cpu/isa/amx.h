// AMX: eight registers, each a *tile* of 16 lines of 64 bytes, and instructions that multiply them. Only
// kernels that were chosen for a processor with AMX have this file, so it tests for nothing.

namespace frit {

struct Amx {
  /// Other libraries in the process configure the tiles too, so every call of a kernel does.
  FRIT_INLINE static void start() {
    struct alignas(64) Configuration {
      u8 palette[16];
      u16 lineBytes[16];
      u8 lines[16];
    };
    static constexpr Configuration kWhole{
        {1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    asm volatile("ldtilecfg %0" ::"m"(kWhole));
  }

  template <int Tile>
  FRIT_INLINE static void clear() {
    asm volatile("tilezero %%tmm%c0" ::"n"(Tile));
  }

  /// Unless it is `Reused`, it displaces as little as it can from the first-level cache.
  template <int Tile, bool Reused>
  FRIT_INLINE static void load(const void* from) {
    if constexpr (Reused)
      asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(64l), "n"(Tile) : "memory");
    if constexpr (!Reused)
      asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(64l), "n"(Tile) : "memory");
  }

  template <int Tile>
  FRIT_INLINE static void loadRows(const void* from, i64 stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "n"(Tile) : "memory");
  }

  template <int Tile>
  FRIT_INLINE static void store(void* to, i64 stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride), "n"(Tile) : "memory");
  }

  /// Adds to float (i, j) of Sums the products of the pair of bfloat16s (i, k) of Left with (k, j) of Right.
  template <int Sums, int Left, int Right>
  FRIT_INLINE static void addPairs() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"n"(Sums), "n"(Left), "n"(Right));
  }

  /// The same for integer sums, and four unsigned bytes of Left with four signed ones of Right.
  template <int Sums, int Left, int Right>
  FRIT_INLINE static void addQuads() {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"n"(Sums), "n"(Left), "n"(Right));
  }

  /// In each lane, the upper half of `low` and then that of `high`: a pair of bfloat16s, by truncation.
  template <class V>
  FRIT_INLINE static V pairOf(V low, V high) {
    const vec<u32, 16> upper = (iota<vec<u32, 16>>() & 3) * 0x0404 + 0x0302;
    asm("vpshufb %2, %1, %0%{%3%}" : "+v"(high) : "v"(low), "v"(upper), "Yk"(0x3333333333333333ul));
    return high;
  }
};

}  // namespace frit
