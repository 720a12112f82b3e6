// The memory of what segments store and loops give. A fusion keeps it from one call to the next, because
// fresh pages take longer to fault in than kernels take to fill them. A GPU's pool does that itself.
#pragma once

#include <frit/tensor.h>

#include <memory>
#include <vector>

#include "base/brief_mutex.h"
#include "base/shape.h"
#include "runtime/devices.h"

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

  CallMemory(Spare& spare, Queue queue) : spare_(spare), queue_(queue) {}
  CallMemory(const CallMemory&) = delete;
  CallMemory& operator=(const CallMemory&) = delete;
  ~CallMemory();

  /// A contiguous tensor, which must not outlive the call.
  Tensor allocate(Shape shape, DType dtype);
  const Queue& queue() const { return queue_; }

 private:
  Spare& spare_;
  Queue queue_;
  std::vector<Block> blocks_;
};

}  // namespace frit
