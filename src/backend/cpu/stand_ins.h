// Finds a kernel that can stand in for one that is not compiled yet, and gives the same bits.
#pragma once

#include "backend/cpu/loops/tuning.h"
#include "backend/cpu/supply.h"
#include "base/lru.h"

namespace frit::cpu {

/// The tunings that plans have asked for. A *family* of them has one formula and one order of summing.
class StandIns {
 public:
  /// Returns whether its family has other tunings.
  bool note(const Kernel& code, const Tuning& tuning);
  /// Unless the chosen kernel is loaded, takes one of its family that is, and that suits these strides.
  void replace(const FusedKernel& kernel, Choice& choice, CompilingSupply& supply);

 private:
  struct Family {
    BriefMutex mutex;
    std::vector<Tuning> tunings;
  };
  static constexpr int64_t kMaxFamilies = 1024;

  LruCache<Family> families_{kMaxFamilies};
};

}  // namespace frit::cpu
