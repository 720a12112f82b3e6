#include "machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>

namespace emulator {
namespace {

constexpr size_t kAlignment = 256;
/// Beyond this an allocation stays untouched, so that tests of huge strides cost no memory.
constexpr size_t kMaxPoisonedBytes = 64 << 20;

char* const deviceMemory = static_cast<char*>(mmap(nullptr, contexts.size() * kDeviceBytes, PROT_NONE,
                                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));

struct QueuedWork {
  CUstream stream;
  uint64_t time;
  std::function<void()> run;
};

// Never destroyed, since tensors may be released during exit.
auto& allocations = *new std::map<const char*, size_t>;
auto& queuedWork = *new std::vector<QueuedWork>;
auto& unpoisoned = *new std::map<char*, size_t>;

void protectDeviceMemory(int access) {
  require(mprotect(deviceMemory, contexts.size() * kDeviceBytes, access) == 0, "cannot map device memory");
}

}  // namespace

void misuse(const char* what) {
  std::fprintf(stderr, "CUDA emulator: %s\n", what);
  std::abort();
}

const void* driverAddress() { return &deviceMemory; }

CUctx_st& context() {
  require(currentContext != nullptr, "no context is current on this thread");
  return *currentContext;
}

char* allocate(size_t bytes) {
  require(bytes > 0, "an allocation of 0 bytes");
  char* const first = deviceMemory + context().index * kDeviceBytes;
  size_t offset = kAlignment;
  for (auto used = allocations.lower_bound(first); used != allocations.end(); ++used) {
    if (offset + bytes + kAlignment <= static_cast<size_t>(used->first - first)) break;
    offset = used->first - first + (used->second / kAlignment + 2) * kAlignment;  // with a gap between them
  }
  if (offset + bytes > kDeviceBytes) return nullptr;
  allocations[first + offset] = bytes;
  unpoisoned[first + offset] = std::min(bytes, kMaxPoisonedBytes);
  return first + offset;
}

void release(const char* address) { require(allocations.erase(address) == 1, "a free of no allocation"); }

void checkOnDevice(int device, const void* address, size_t bytes) {
  const auto* first = static_cast<const char*>(address);
  require(static_cast<size_t>(first - deviceMemory) / kDeviceBytes == static_cast<size_t>(device),
          "an access to memory that is not on this GPU");
  const auto next = allocations.upper_bound(first);
  require(next != allocations.begin() && first + bytes <= std::prev(next)->first + std::prev(next)->second,
          "an access outside any allocation");
}

void enqueue(CUstream stream, std::function<void()> work) {
  require(stream == nullptr || stream->context == &context(), "the stream belongs to another context");
  require(stream != nullptr || openCaptures == 0, "the legacy stream is used during a capture");
  if (stream != nullptr && stream->capture != nullptr)
    return stream->capture->work.push_back(std::move(work));
  queuedWork.push_back({stream, workQueued++, std::move(work)});
}

void finishQueuedWork(const CUevent_st* until) {
  require(openCaptures == 0, "a wait during a capture");
  if (queuedWork.empty()) return;
  protectDeviceMemory(PROT_READ | PROT_WRITE);
  for (const auto& [address, bytes] : unpoisoned) std::memset(address, 0xff, bytes);
  unpoisoned.clear();
  // The legacy stream overtakes the others, which are all non-blocking.
  const auto isDue = [&](const QueuedWork& work) {
    return until == nullptr || (work.stream == until->stream && work.time < until->time);
  };
  for (const bool isLegacy : {true, false}) {
    for (const QueuedWork& work : queuedWork) {
      if (isDue(work) && (work.stream == nullptr) == isLegacy) work.run();
    }
  }
  std::erase_if(queuedWork, isDue);
  protectDeviceMemory(PROT_NONE);
}

}  // namespace emulator
