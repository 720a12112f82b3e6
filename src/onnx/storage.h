// The bytes of a model and of its external data, and tensors that point into them.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "onnx/proto.h"

namespace frit::onnx {

class Storage {
 public:
  explicit Storage(const std::string& path);
  /// A model in memory, as a contiguous tensor of bytes. It can have no external data.
  explicit Storage(const Tensor& bytes) : model_(bytes) {}

  std::string_view bytes() const;
  /// In its type's `stored` dtype, and the same tensor each time. Packed elements are a vector of bytes.
  Tensor tensor(const proto::Tensor& stored);

 private:
  Tensor read(const proto::Tensor& stored);
  const Tensor& externalFile(std::string_view location);

  std::filesystem::path path_;
  Tensor model_;
  std::map<std::filesystem::path, Tensor> externalFiles_;
  std::map<const proto::Tensor*, Tensor> tensors_;
};

}  // namespace frit::onnx
