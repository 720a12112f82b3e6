// Read-only mappings of files, for weights that should cost memory only while they are read.
#pragma once

#include <frit/tensor.h>

#include <memory>
#include <span>

namespace frit {

/// `bytes` bytes of an open file from `offset` on. Null if the system refuses.
std::shared_ptr<void> mapFile(int descriptor, int64_t offset, int64_t bytes);
/// Lets go of the tensor's pages if mapFile made them, so that they are read again if they are needed.
void releasePages(const Tensor& tensor);

/// The weights file of the built library that this thread is planning for, if any.
inline thread_local std::span<const char> builtWeights;

/// A number that stands for an address in digests. Within `builtWeights` it is the same in every process.
inline int64_t identityOf(const void* address) {
  const auto number = reinterpret_cast<uintptr_t>(address);
  const uintptr_t offset = number - reinterpret_cast<uintptr_t>(builtWeights.data());
  return static_cast<int64_t>(offset < builtWeights.size() ? ~offset : number);
}

}  // namespace frit
