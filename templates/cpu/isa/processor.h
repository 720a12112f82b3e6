// What the runners ask of the processor itself. Unlike the kernels, they are compiled for any processor of
// its family.

namespace frit {

#ifdef __x86_64__

constexpr bool kIsArm = false;

/// One turn of a loop that waits for another thread.
inline void relax() { __builtin_ia32_pause(); }

/// The servers of Intel's Skylake family take longer for a streaming store than for one that was prefetched.
inline bool streamingPays() {
  return !__builtin_cpu_is("skylake-avx512") && !__builtin_cpu_is("cascadelake");
}

/// While it lives and `wanted` is set, results below the normal range are zero. Each would take a hundred
/// cycles.
class FlushToZero {
 public:
  explicit FlushToZero(bool wanted) : saved_(__builtin_ia32_stmxcsr()) {
    constexpr unsigned kFlush = 0x8000;
    if (wanted) __builtin_ia32_ldmxcsr(saved_ | kFlush);
  }
  ~FlushToZero() { __builtin_ia32_ldmxcsr(saved_); }

 private:
  unsigned saved_;
};

/// Linux lets a process use AMX only after it has asked. It may refuse.
inline bool permitTiles() {
  constexpr long kArchPrctl = 158, kRequestPermission = 0x1023, kTileData = 18;
  long result = kArchPrctl;
  asm volatile("syscall" : "+a"(result) : "D"(kRequestPermission), "S"(kTileData) : "rcx", "r11", "memory");
  return result == 0;
}

#else

constexpr bool kIsArm = true;

struct FlushToZero {
  explicit FlushToZero(bool /*wanted*/) {}
};
inline bool permitTiles() { return false; }
inline bool streamingPays() { return false; }

inline void relax() {
#ifdef __aarch64__
  asm volatile("isb");  // Most cores take `yield` for no instruction at all.
#endif
}

#endif

}  // namespace frit
