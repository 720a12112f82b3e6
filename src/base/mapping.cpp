#include "base/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "base/brief_mutex.h"
#include "base/tensor.h"

namespace frit {
namespace {

BriefMutex mappingsMutex;

/// The length of each mapping, by its start. It is never destroyed, as tensors may outlive `main`.
std::map<char*, int64_t>& mappings() {
  static auto* lengths = new std::map<char*, int64_t>;
  return *lengths;
}

}  // namespace

std::shared_ptr<void> mapFile(int descriptor, int64_t offset, int64_t bytes) {
  const int64_t before = offset % sysconf(_SC_PAGESIZE);
  const int64_t length = before + bytes;
  void* mapped = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, descriptor, offset - before);
  if (mapped == MAP_FAILED) return nullptr;
  char* start = static_cast<char*>(mapped);
  const std::shared_ptr<void> owner(start, [length](char* first) {
    {
      const std::lock_guard lock(mappingsMutex);
      mappings().erase(first);
    }
    munmap(first, length);
  });
  const std::lock_guard lock(mappingsMutex);
  mappings()[start] = length;
  return {owner, start + before};
}

void releasePages(const Tensor& tensor) {
  const ByteSpan span = byteSpan(tensor.sizes(), tensor.strides(), tensor.dtype());
  char* begin = static_cast<char*>(tensor.data()) + span.begin;
  char* end = static_cast<char*>(tensor.data()) + span.end;
  {
    const std::lock_guard lock(mappingsMutex);
    const auto after = mappings().upper_bound(begin);
    if (after == mappings().begin()) return;
    const auto& [start, length] = *std::prev(after);
    if (end > start + length) return;
    begin -= (begin - start) % sysconf(_SC_PAGESIZE);
  }
  madvise(begin, end - begin, MADV_DONTNEED);
}

}  // namespace frit
