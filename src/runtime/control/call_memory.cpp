#include "runtime/control/call_memory.h"

#include <algorithm>
#include <mutex>

#include "base/tensor.h"

namespace frit {
namespace {

/// malloc keeps the pages of smaller blocks itself.
constexpr int64_t kMinKeptBytes = 64 << 10;

}  // namespace

CallMemory::~CallMemory() {
  if (blocks_.empty()) return;
  std::erase_if(blocks_, [](const Block& block) { return !block.used; });
  for (Block& block : blocks_) block.used = false;
  const std::lock_guard lock(spare_.mutex_);
  blocks_.swap(spare_.blocks_);
}

Tensor CallMemory::allocate(Shape shape, DType dtype) {
  const int64_t bytes = bytesOf(shape, dtype);
  if (bytes < kMinKeptBytes || queue_.device.kind != Device::CPU)
    return queue_.allocate(std::move(shape), dtype);
  if (blocks_.empty()) {
    const std::lock_guard lock(spare_.mutex_);
    blocks_.swap(spare_.blocks_);
  }
  auto block = std::ranges::find_if(blocks_, [&](const Block& other) {
    return other.memory.use_count() == 1 && bytes <= other.bytes && other.bytes <= 2 * bytes;
  });
  if (block == blocks_.end()) block = blocks_.insert(block, {allocateHost(bytes), bytes});
  block->used = true;
  Shape strides = contiguousStrides(shape);
  return Tensor::wrap(block->memory.get(), std::move(shape), std::move(strides), dtype, {}, block->memory);
}

}  // namespace frit
