#pragma once

#include <frit/tensor.h>

#include <memory>
#include <string>
#include <string_view>

namespace frit {

namespace ir {
struct Graph;
}

/// A graph of ATen ops, parsed from TorchScript IR or built by hand. A copy is independent of its original.
class FRIT_API Graph {
 public:
  Graph();

  static Graph parse(std::string_view text);
  static Graph load(const std::string& path);
  /// TorchScript IR that parses back to this graph.
  std::string str() const;

  /// Makes an input a constant. It leaves the list of inputs, and the tensor must not change afterwards.
  void bind(const std::string& name, const Tensor& tensor);

 private:
  friend const ir::Graph& irOf(const Graph& graph);
  std::shared_ptr<ir::Graph> ir_;
};

}  // namespace frit
