#include "backend/cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <exception>
#include <fstream>

#include "base/tensor.h"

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

struct GrowingMemory {
  std::shared_ptr<void> memory;
  int64_t size = 0;

  char* reserve(int64_t bytes) {
    if (bytes > size) {
      memory.reset();
      size = 0;
      memory = allocateHost(bytes);
      size = bytes;
    }
    return static_cast<char*>(memory.get());
  }
};

}  // namespace

int threadCount() {
  static const int quota = quotaCores();
  return isForkedChild ? 1 : std::min(omp_get_max_threads(), quota);
}

void runInParallel(int64_t count, void (*run)(const void*, int64_t, int64_t), const void* context) {
  const int threads = static_cast<int>(std::min<int64_t>(threadCount(), count));
  if (threads == 1) return run(context, 0, count);
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  try {
    const int64_t team = omp_get_num_threads();
    const int64_t rank = omp_get_thread_num();
    run(context, count * rank / team, count * (rank + 1) / team);
  } catch (...) {
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

char* threadScratch(int64_t bytes) {
  thread_local GrowingMemory scratch;
  return scratch.reserve(bytes);
}

char* threadTiles(int64_t bytes) {
  thread_local GrowingMemory tiles;
  // Large tiles start on a huge page. Scattered small pages would crowd some sets of the second-level cache.
  if (bytes < kHugePage / 4) return tiles.reserve(bytes);
  char* const memory = tiles.reserve(roundUp(bytes, kHugePage) + kHugePage);
  return memory + (-reinterpret_cast<uintptr_t>(memory) & (kHugePage - 1));
}

char* threadWorkspace(int64_t bytes) {
  thread_local GrowingMemory workspace;
  return workspace.reserve(bytes);
}

}  // namespace frit::cpu
