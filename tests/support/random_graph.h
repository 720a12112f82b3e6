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

struct RandomGraph {
  std::string text;
  std::vector<Tensor> inputs;         ///< With assorted strides. A run may mutate them, so pass copies.
  std::vector<Tensor> outputs;        ///< What the interpreter gives.
  std::vector<Tolerance> tolerances;  ///< For each output. Most are exact, since the data are small integers.
  std::vector<Tensor> inputsAfter;    ///< The inputs as the graph leaves them.
};

/// Elementwise ops, views, cat and pad, reductions, scans, indexing, matrix products and in-place writes, in
/// all plain dtypes. One seed in three has sizes large enough for tiling, unrolling, splitting and threads.
RandomGraph randomGraph(uint64_t seed);

}  // namespace frit::test
