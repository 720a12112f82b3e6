// Seeded random graphs, to check fusion and code generation against the interpreter.
#pragma once

#include <frit/frit.h>

#include <string>
#include <vector>

#include "support/fixtures.h"

namespace frit::test {

/// A host tensor inside a block of guard bytes, which also fill the gaps between its elements.
class GuardedTensor {
 public:
  GuardedTensor(const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides, DType dtype);
  /// The same sizes, strides and values in new memory.
  static GuardedTensor copyOf(const Tensor& source);

  const Tensor& tensor() const { return tensor_; }
  /// Whether all bytes other than the tensor's elements are as they were.
  bool intact() const;

 private:
  std::shared_ptr<std::vector<int64_t>> block_;
  Tensor tensor_;
};

struct RandomCall {
  std::vector<Tensor> inputs;       ///< With assorted strides. A run may mutate them, so pass copies.
  std::vector<Tensor> outputs;      ///< What the interpreter gives.
  std::vector<Tensor> inputsAfter;  ///< The inputs as the graph leaves them.
};

struct RandomGraph {
  std::string text;
  Graph graph;                        ///< With its weights bound.
  std::vector<RandomCall> calls;      ///< The same sizes and strides, with other values.
  std::vector<Tolerance> tolerances;  ///< For each output. Most are exact, since the data are small integers.
  /// Earlier forms of the graph, each with one more op that is wrong, and the message for it.
  std::vector<std::pair<Graph, std::string>> refusals;
};

/// Elementwise ops, views, cat and pad, reductions, scans, indexing, matrix products, convolutions and
/// in-place writes, in all plain dtypes. One seed in three has sizes large enough for tiling, unrolling,
/// splitting and threads. Some have an empty input, and in some the second call has NaN.
RandomGraph randomGraph(uint64_t seed);

}  // namespace frit::test
