#include "base/brief_mutex.h"

#include <pthread.h>

#include <array>
#include <cstdint>
#include <mutex>

namespace frit {
namespace {

struct alignas(64) SharedLock : std::mutex {};
std::array<SharedLock, 31> sharedLocks;

void lockAll() {
  for (SharedLock& shared : sharedLocks) shared.lock();
}

void unlockAll() {
  for (SharedLock& shared : sharedLocks) shared.unlock();
}

[[maybe_unused]] const int kLocksAcrossFork = pthread_atfork(lockAll, unlockAll, unlockAll);

SharedLock& lockOf(const BriefMutex* mutex) {
  return sharedLocks[reinterpret_cast<uintptr_t>(mutex) % sharedLocks.size()];
}

}  // namespace

void BriefMutex::lock() { lockOf(this).lock(); }
void BriefMutex::unlock() { lockOf(this).unlock(); }

}  // namespace frit
