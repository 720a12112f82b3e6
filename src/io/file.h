// What the tensor formats share. Failures here do not name the file: `withContext` adds that.
#pragma once

#include <frit/tensor.h>

#include <bit>
#include <cstdio>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/shape.h"

namespace frit::io {

static_assert(std::endian::native == std::endian::little,
              "tensor files are read and written without swapping");

/// A file that is read from front to back. Each read is checked against its size before anything is
/// allocated.
class InputFile {
 public:
  /// Fills `destination` with the next `count` bytes, or fails.
  using Source = std::function<void(void* destination, uint64_t count)>;

  explicit InputFile(const std::string& path);
  /// For a member of an archive.
  InputFile(uint64_t size, Source source) : source_(std::move(source)), remaining_(size) {}

  uint64_t remaining() const { return remaining_; }
  /// `what` names the part, for the message if the file ends too soon.
  std::string readBytes(uint64_t count, std::string_view what);
  /// A little-endian integer of `bytes` bytes.
  uint64_t readLength(int bytes);
  /// A contiguous tensor. Any bool byte other than 0 becomes 1.
  Tensor readTensor(const Shape& sizes, DType dtype);
  /// As readTensor, but a large tensor is a private mapping of its part of the file.
  Tensor mapTensor(const Shape& sizes, DType dtype);
  /// Only for a file that was opened by its path.
  void skip(uint64_t count);
  void expectEnd() const;

 private:
  void require(uint64_t count, std::string_view what) const;
  void read(void* destination, uint64_t count);

  std::shared_ptr<std::FILE> file_;
  Source source_;
  uint64_t remaining_ = 0;
};

/// The inverse of InputFile::readLength.
std::string lengthBytes(uint64_t length, int bytes);
/// Writes `header` and then each tensor in row-major order. The file appears whole or not at all.
void writeFile(const std::string& path, std::string_view header, const std::vector<Tensor>& tensors);

}  // namespace frit::io
