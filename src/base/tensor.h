// Helpers for tensors in host memory.
#pragma once

#include <frit/tensor.h>

#include <memory>
#include <string>

#include "base/dtype.h"
#include "base/shape.h"

namespace frit {

constexpr int64_t kHugePage = 2 << 20;

/// The room that the elements take when they are contiguous.
inline int64_t bytesOf(const Shape& sizes, DType dtype) { return numel(sizes) * elementSize(dtype); }
inline int64_t bytesOf(const Tensor& tensor) { return tensor.numel() * elementSize(tensor.dtype()); }

/// Uninitialised memory that starts on a cache line.
std::shared_ptr<void> allocateHost(int64_t bytes);
/// The same for memory that serves many calls. Unlike the heap's, it returns to the system when it is freed.
std::shared_ptr<void> allocateLasting(int64_t bytes);
Tensor emptyHost(Shape sizes, DType dtype);
/// `tensor` itself if it is contiguous, and otherwise a contiguous copy.
Tensor contiguous(const Tensor& tensor);
/// The tensors have the same sizes and dtype, and do not overlap.
void copyElements(const Tensor& from, const Tensor& to);

/// The offsets, in bytes from a tensor's first element, between which all its elements lie.
struct ByteSpan {
  int64_t begin = 0;
  int64_t end = 0;
};
ByteSpan byteSpan(const Shape& sizes, const Shape& strides, DType dtype);

/// As "cpu" or "cuda:0".
std::string str(Device device);

}  // namespace frit
