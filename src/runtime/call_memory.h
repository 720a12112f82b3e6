// The memory of what segments store and loops give. A fusion keeps it from one call to the next, because
// fresh pages take longer to fault in than kernels take to fill them.
#pragma once

#include <frit/tensor.h>

#include <memory>
#include <vector>

#include "base/brief_mutex.h"
#include "base/shape.h"

namespace frit {

class CallMemory {
  struct Block {
    std::shared_ptr<void> memory;  ///< It is free while no tensor shares it.
    int64_t bytes = 0;
    bool used = false;  ///< By this call.
  };

 public:
  /// What the last call used.
  class Spare {
    friend CallMemory;
    BriefMutex mutex_;
    std::vector<Block> blocks_;
  };

  explicit CallMemory(Spare& spare) : spare_(spare) {}
  CallMemory(const CallMemory&) = delete;
  CallMemory& operator=(const CallMemory&) = delete;
  ~CallMemory();

  /// A contiguous tensor, which must not outlive the call.
  Tensor allocate(Shape shape, DType dtype);

 private:
  Spare& spare_;
  std::vector<Block> blocks_;
};

}  // namespace frit
