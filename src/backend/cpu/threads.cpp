#include "backend/cpu/threads.h"

#include <algorithm>

#include "backend/cpu/machine.h"

namespace frit::cpu {

int threadCount() { return machine().threads; }

void runInParallel(int64_t count, void (*run)(const void*, int64_t, int64_t), const void* context) {
  runTeam(static_cast<int>(std::clamp<int64_t>(count, 1, teamSize())),
          [&](int64_t rank, int64_t size) { run(context, count * rank / size, count * (rank + 1) / size); });
}

}  // namespace frit::cpu
