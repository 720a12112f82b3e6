// OpenMP's threads. A built library links its own instead of this file: see templates/aot/planned.h.
#include "backend/cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <fstream>

#include "base/shape.h"

namespace frit::cpu {
namespace {

/// libgomp's threads do not survive a fork, and a child that waits for them hangs.
std::atomic<bool> isForkedChild = false;
const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { isForkedChild = true; });

/// OpenMP follows the affinity mask, but not a container's quota.
int quotaCores() {
  int64_t quota = 0;
  int64_t period = 0;
  const bool limited = std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0;
  return limited && std::getenv("OMP_NUM_THREADS") == nullptr ? static_cast<int>(ceilDivide(quota, period))
                                                              : INT_MAX;
}

}  // namespace

int teamSize() {
  static const int quota = quotaCores();
  return isForkedChild ? 1 : std::min(omp_get_max_threads(), quota);
}

void startTeam(int threads, void (*run)(const void*, int64_t, int64_t), const void* context) {
#pragma omp parallel num_threads(threads)
  run(context, omp_get_thread_num(), omp_get_num_threads());
}

}  // namespace frit::cpu
