#include "ops/common/statistics.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace frit {

Reduction::Reduction(Shape shape, const Shape& dims) : shape_(std::move(shape)) {
  // A tensor of rank 0 has a dimension 0 that may be named.
  reduced_.resize(std::max<size_t>(shape_.size(), 1));
  for (int64_t given : dims) {
    const int64_t dim = wrapDim(given, std::ssize(shape_));
    if (reduced_[dim]) fail("dimension {} appears twice in {}", dim, str(dims));
    reduced_[dim] = true;
  }
  for (size_t dim = 0; dim < shape_.size(); ++dim) (reduced_[dim] ? extents_ : kept_).push_back(shape_[dim]);
}

Reduction Reduction::trailing(const Shape& shape, int64_t first) {
  Shape dims(shape.size() - first);
  std::iota(dims.begin(), dims.end(), first);
  return {shape, dims};
}

StageRef Reduction::reduce(Op combine, DType dtype, const ComputeBody& element) const {
  return frit::reduce(kept_, extents_, combine, dtype, [&](const Indices& outer, const Indices& inner) {
    Indices position;
    position.reserve(shape_.size());
    auto nextOuter = outer.begin();
    auto nextInner = inner.begin();
    for (size_t dim = 0; dim < shape_.size(); ++dim) {
      position.push_back(reduced_[dim] ? *nextInner++ : *nextOuter++);
    }
    return element(position);
  });
}

StageRef Reduction::mean(DType dtype, const ComputeBody& element) const {
  return mapElements(reduce(Op::Add, dtype, element), [&](const Expr& sum) {
    return sum / realParameter(static_cast<double>(count()), dtype);
  });
}

Expr Reduction::load(const StageRef& reduced, const Indices& position) const {
  return reduced.load(pick(position, false));
}

StageRef Reduction::result(const StageRef& reduced, DType dtype, bool keepdim) const {
  if (!keepdim) return castElements(reduced, dtype);
  Shape shape = shape_;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (reduced_[dim]) shape[dim] = 1;
  }
  return compute(shape, [&](const Indices& position) { return cast(load(reduced, position), dtype); });
}

Indices Reduction::pick(const Indices& position, bool reduced) const {
  Indices picked;
  for (size_t dim = 0; dim < shape_.size(); ++dim) {
    if (reduced_[dim] == reduced) picked.push_back(position[dim]);
  }
  return picked;
}

// Two passes, because the mean of squares less the squared mean cancels when the mean is large.
Moments moments(const StageRef& source, const Reduction& over, double correction) {
  const DType wide = computeType(source.dtype());
  const StageRef mean = over.mean(wide, [&](const Indices& at) { return loadWide(source, at); });
  const StageRef squares = over.reduce(Op::Add, wide, [&](const Indices& at) {
    const Expr deviation = loadWide(source, at) - over.load(mean, at);
    return deviation * deviation;
  });
  const double freedom = std::max(0.0, static_cast<double>(over.count()) - correction);
  return {mean, mapElements(squares, [&](const Expr& sum) { return sum / realParameter(freedom, wide); })};
}

Exponentials exponentials(const StageRef& source, const Reduction& over, bool finiteShift) {
  const DType wide = computeType(source.dtype());
  StageRef shift = over.reduce(Op::Max, wide, [&](const Indices& at) { return loadWide(source, at); });
  if (finiteShift) {
    shift = mapElements(shift, [&](const Expr& greatest) {
      return select(equal(apply(Op::Abs, greatest), constant(wide, highest(wide))), 0, greatest);
    });
  }
  const StageRef terms = compute(source.shape(), [&](const Indices& at) {
    return apply(Op::Exp, loadWide(source, at) - over.load(shift, at));
  });
  const StageRef sum = over.reduce(Op::Add, wide, [&](const Indices& at) { return terms.load(at); });
  return {shift, terms, sum, finiteShift};
}

StageRef Exponentials::logSum() const {
  return compute(sum.shape(),
                 [&](const Indices& at) { return apply(Op::Log, sum.load(at)) + shift.load(at); });
}

StageRef softmax(const Exponentials& parts, const Reduction& over) {
  const StageRef reciprocal = mapElements(parts.sum, [&](const Expr& sum) {
    return parts.finiteShift ? select(equal(sum, 0), 0, 1 / sum) : 1 / sum;
  });
  return compute(parts.terms.shape(),
                 [&](const Indices& at) { return parts.terms.load(at) * over.load(reciprocal, at); });
}

}  // namespace frit
