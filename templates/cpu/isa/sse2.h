// What every x86-64 processor has.

#ifdef __x86_64__
#undef FRIT_ISA
#define FRIT_ISA Sse2
// The names of glibc's vector functions start with the instruction set and the number of lanes.
#define FRIT_SINGLES "_ZGVbN4"
#define FRIT_DOUBLES "_ZGVbN2"

namespace frit {

struct Sse2 : Portable {
  template <class M>
  FRIT_INLINE static bool any(M mask) {
    return __builtin_ia32_movmskps(vec<f32, 4>(mask));
  }

  template <class S>
  FRIT_INLINE static void stream(void* p, S x) {
    asm("movntps %1, %0" : "=m"(FRIT_AT(S, p)) : "x"(x));
  }

  FRIT_INLINE static void fence() { asm volatile("sfence" ::: "memory"); }
};

}  // namespace frit
#else
#undef FRIT_LIBMVEC
#endif
