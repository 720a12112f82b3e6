// An ONNX model: what it says of itself, and its graph. All that the rest of Frit needs of src/onnx.
#pragma once

#include <frit/graph.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "onnx/storage.h"

namespace frit::onnx {

/// The inputs that a call gives otherwise than by default, each with its number of tensors: the length of a
/// sequence, -1 for an optional that is absent, or 1 for an input that has an initializer.
using Feeds = std::map<std::string, int64_t, std::less<>>;

inline bool isModelPath(std::string_view path) { return path.ends_with(".onnx") || path.ends_with(".ONNX"); }

class Model {
 public:
  explicit Model(const std::string& path);
  /// From the bytes of a file, which it keeps and which must not change.
  explicit Model(const Tensor& bytes);

  const proto::Model& contents() const { return contents_; }
  /// Those without an initializer, or those with one.
  std::vector<proto::Port> inputs(bool withInitializer = false) const;

  /// Its inputs are the tensors of the model's, in order, and its weights are bound. An output that is a
  /// sequence or optional gives its tensors in its place; with `counted`, it first gives their number.
  Graph graph(const Feeds& feeds = {}, bool counted = false) const;

  /// A line for each input and output.
  std::string describe() const;

 private:
  std::string name_;
  mutable std::mutex mutex_;  ///< For the tensors that the storage keeps.
  mutable Storage storage_;
  proto::Model contents_;
};

}  // namespace frit::onnx
