// All that planning may ask about the processor, besides the compiler's target.
#pragma once

#include <cstdint>

namespace frit::cpu {

struct Machine {
  int threads = 1;
  int64_t cacheBytes = 0;     ///< Of one core's second-level cache. 0 if the system does not tell.
  bool permitsTiles = false;  ///< AMX may be used, if the target has it.
};

/// While it is set, this thread plans for that machine. A built library thus plans as its build did, and asks
/// for the same kernels.
inline thread_local const Machine* assumedMachine = nullptr;

Machine machine();

}  // namespace frit::cpu
