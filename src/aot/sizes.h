// The sizes that a build plans.
#pragma once

#include <random>

#include "aot/contents.h"

namespace frit::aot {

/// One shape for each input. A scalar's is empty.
using Sizes = std::vector<Shape>;

/// All sizes within the ranges. Dimensions that vary together, as those of tokens and of their mask do, are
/// one *variable*.
class SizeSpace {
 public:
  /// Like ranges of different inputs are at first taken to vary together.
  explicit SizeSpace(const std::vector<Input>& inputs);

  /// Parts the dimensions that the model lets differ.
  void untie(const std::function<bool(const Sizes&)>& accepts);

  /// Whether calls can still give sizes that are not in the space, by parting dimensions.
  bool hasTies() const;
  /// As a double, since it may be huge.
  double count() const;
  /// For `number` below `count`.
  Sizes nth(int64_t number) const;
  Sizes smallest() const { return nth(0); }
  Sizes largest() const;
  /// It favours small sizes, the ends of ranges, round numbers and equal sizes, where kernels differ most.
  Sizes draw(std::mt19937_64& random) const;

 private:
  struct Variable {
    Range range;
    std::vector<std::pair<size_t, size_t>> places;  ///< Inputs and their dimensions.
  };

  Sizes choose(const std::function<int64_t(const Range&)>& pick) const;

  Sizes fixed_;
  std::vector<Variable> variables_;
};

/// One size, with the bias of SizeSpace::draw.
int64_t drawSize(const Range& range, std::mt19937_64& random);

}  // namespace frit::aot
