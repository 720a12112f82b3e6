// Whether this processor has a feature. `frit build` compiles this too, to learn what it can run.

#ifndef __x86_64__
#include <sys/auxv.h>
#endif

namespace frit::built {

/// An extension of the instruction set, and the bit by which the processor reports it. On x86-64 that is in a
/// register of `cpuid`; on Arm, `leaf` names a word of the auxiliary vector.
struct Feature {
  const char* name;
  unsigned leaf, subleaf, word, bit;
};

#ifdef __x86_64__

struct Registers {
  unsigned words[4];
};

inline Registers cpuid(unsigned leaf, unsigned subleaf) {
  Registers r{};
  asm("cpuid"
      : "=a"(r.words[0]), "=b"(r.words[1]), "=c"(r.words[2]), "=d"(r.words[3])
      : "a"(leaf), "c"(subleaf));
  return r;
}

/// In a virtual machine each `cpuid` takes a trip to the host, so answers are kept.
class Processor {
 public:
  bool has(const Feature& feature) {
    if (feature.leaf != leaf_ || feature.subleaf != subleaf_) {
      leaf_ = feature.leaf, subleaf_ = feature.subleaf;
      const bool exists = leaf_ <= cpuid(leaf_ & 0x80000000, 0).words[0];
      answer_ = exists ? cpuid(leaf_, subleaf_) : Registers{};
    }
    if ((answer_.words[feature.word] >> feature.bit & 1) == 0) return false;
    // Wider registers are of use only if the system saves them: XCR0 tells.
    constexpr unsigned kSavesYmm = 0x6, kSavesZmm = 0xe6, kHasXcr = 1 << 27;
    const bool isAvx = leaf_ == 1 && feature.word == 2 && feature.bit == 28;
    const bool isAvx512 = leaf_ == 7 && subleaf_ == 0 && feature.word == 1 && feature.bit == 16;
    if (!isAvx && !isAvx512) return true;
    if ((cpuid(1, 0).words[2] & kHasXcr) == 0) return false;
    unsigned saved = 0, wanted = isAvx ? kSavesYmm : kSavesZmm;
    asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    return (saved & wanted) == wanted;
  }

 private:
  unsigned leaf_ = 0, subleaf_ = 0;
  Registers answer_{};
};

#else

struct Processor {
  bool has(const Feature& feature) { return (getauxval(feature.leaf) >> feature.bit & 1) != 0; }
};

#endif

}  // namespace frit::built
