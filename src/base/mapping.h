// Read-only mappings of files, for weights that should cost memory only while they are read.
#pragma once

#include <frit/tensor.h>

#include <memory>

namespace frit {

/// `bytes` bytes of an open file from `offset` on. Null if the system refuses.
std::shared_ptr<void> mapFile(int descriptor, int64_t offset, int64_t bytes);
/// Lets go of the tensor's pages if mapFile made them, so that they are read again if they are needed.
void releasePages(const Tensor& tensor);

}  // namespace frit
