// A graph with seeded inputs, which is built op by op and then checked against the interpreter.
#pragma once

#include <random>

#include "base/tensor.h"
#include "support/random_graph.h"

namespace frit::test {

/// Calls `check(compiler, seed)` for the default compiler, and with other seeds for clang and narrower
/// vectors.
void forEachToolchain(void (*check)(const FusionCompiler&, uint64_t));

class Trial {
 public:
  explicit Trial(uint64_t seed, DType dtype = DType::Float32) : random_(seed), dtype_(dtype) {}

  /// From `least` to `most`, both included.
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % static_cast<uint64_t>(most - least + 1));
  }
  /// A new input between guard bytes. It holds integers from -2 to 2, so sums are exact in any order.
  Value input(const Shape& sizes, const Shape& strides);
  Value input(const Shape& sizes) { return input(sizes, contiguousStrides(sizes)); }
  /// The same with its dimensions in any order in memory, and perhaps with gaps.
  Value scattered(const Shape& sizes);

  /// A contiguous input that is bound.
  Value weight(const Shape& sizes);

  /// Runs the graph into guarded outputs, and compares those with the interpreter's.
  void check(const FusionCompiler& compiler, const Tolerance& tolerance = {0.0, 0.0}) const;

  Graph graph;
  std::vector<Tensor> inputs;

 private:
  std::mt19937_64 random_;
  DType dtype_;
  std::vector<GuardedTensor> guarded_;
};

}  // namespace frit::test
