#include "backend/cpu/machine.h"

#include <unistd.h>

#include <algorithm>

#include "backend/cpu/abi.h"
#include "backend/cpu/threads.h"

namespace frit::cpu {

Machine machine() {
  if (assumedMachine != nullptr) return *assumedMachine;
  static const int64_t cacheBytes = std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 0);
  static const bool permitsTiles = permitTiles();
  return {teamSize(), cacheBytes, permitsTiles};
}

}  // namespace frit::cpu
