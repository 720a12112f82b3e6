// Reductions over some dimensions of a tensor, from which many ops are composed.
#pragma once

#include "ops/common/composing.h"

namespace frit {

/// A shape whose dimensions are split into kept and reduced ones. Reduced stages have only the kept
/// dimensions, so that those of different ops compare equal whatever their `keepdim`.
class Reduction {
 public:
  /// `dims` may be negative and in any order.
  Reduction(Shape shape, const Shape& dims);
  /// Reduces dimension `first` and all later ones.
  static Reduction trailing(const Shape& shape, int64_t first = 0);

  const Shape& kept() const { return kept_; }
  const Shape& extents() const { return extents_; }
  /// The number of elements that make one result.
  int64_t count() const { return numel(extents_); }

  /// Combines `element`, which takes positions in the whole shape and gives the compute type `dtype`.
  StageRef reduce(Op combine, DType dtype, const ComputeBody& element) const;
  StageRef mean(DType dtype, const ComputeBody& element) const;
  /// The element of a reduced stage that a position in the whole shape contributes to.
  Expr load(const StageRef& reduced, const Indices& position) const;
  /// The reduced part of a position in the whole shape.
  Indices within(const Indices& position) const { return pick(position, true); }
  /// A reduced stage as an op returns it.
  StageRef result(const StageRef& reduced, DType dtype, bool keepdim) const;

 private:
  Indices pick(const Indices& position, bool reduced) const;

  Shape shape_;
  std::vector<bool> reduced_;
  Shape kept_;
  Shape extents_;
};

/// Reduced stages of the compute type. The mean is kept in two parts, because its rounding alone can be all
/// the spread of a nearly constant row.
struct Moments {
  StageRef pivot;     ///< The mean as the first pass found it.
  StageRef residual;  ///< The mean of the elements less `pivot`.
  StageRef variance;

  StageRef mean() const;
  /// The element of `source` at `position`, less the mean.
  Expr centred(const StageRef& source, const Reduction& over, const Indices& position) const;
};

/// For the norms. As in PyTorch's, squares past the compute type's range give an infinite variance.
Moments moments(const StageRef& source, const Reduction& over);

/// Reduced stages of the compute type, each right wherever that type can hold it.
struct Spread {
  StageRef mean;
  StageRef variance;  ///< The sum of squared deviations, over the count less the correction.
  StageRef deviation;
};

Spread spreadOf(const StageRef& source, const Reduction& over, double correction);

/// Exponentials that cannot overflow, in the compute type: softmax is `terms / sum`.
struct Exponentials {
  StageRef shift;  ///< Reduced: the greatest element.
  StageRef terms;  ///< exp(source - shift).
  StageRef sum;    ///< Reduced.
  bool finiteShift = false;

  /// The logarithm of the sum of exp(source).
  StageRef logSum() const;
};

/// With `finiteShift`, elements that are all -inf shift by a finite number, so their terms are 0 and not NaN.
Exponentials exponentials(const StageRef& source, const Reduction& over, bool finiteShift);

/// In the compute type. A row that is all -inf gives NaN, or zeros if the shift was kept finite.
StageRef softmax(const Exponentials& parts, const Reduction& over);

}  // namespace frit
