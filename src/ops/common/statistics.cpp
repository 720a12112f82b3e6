#include "ops/common/statistics.h"

#include <algorithm>
#include <cfloat>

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
  return {shape, countFrom(first, std::ssize(shape))};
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

namespace {

/// Elements whose magnitudes add up to a number in this range have squared deviations that float32 holds,
/// down to deviations of one ulp. Others are brought into it by a power of two, which rounds nothing.
constexpr double kLeastSafeTotal = 0x1p-20;
constexpr double kGreatestSafeTotal = 0x1p60;
constexpr double kRescaling = 0x1p80;

Expr isInfinite(const Expr& value) {
  return equal(apply(Op::Abs, value), constant(value.dtype(), highest(value.dtype())));
}

/// The second pass, over the elements less `pivot`. One pass would cancel when the mean is large.
Moments momentsAbout(const StageRef& pivot, const Reduction& over, double correction,
                     const ComputeBody& deviation) {
  const DType wide = pivot.dtype();
  const StageRef residual = over.mean(wide, deviation);
  const StageRef deviations = over.reduce(Op::Add, wide, deviation);
  const StageRef squares = over.reduce(Op::Add, wide, [&](const Indices& at) {
    const Expr value = deviation(at);
    return value * value;
  });
  const auto count = static_cast<double>(over.count());
  const StageRef variance = compute(over.kept(), [&](const Indices& at) {
    const Expr sum = squares.load(at);
    const Expr offset = residual.load(at);
    // The squares about `offset`. Where that is most of each deviation, the products must not be rounded.
    const Expr total = deviations.load(at);
    const Expr excess = apply(Op::Fma, offset, realParameter(count, wide), -total);
    const Expr corrected = maximum(apply(Op::Fma, offset, excess, apply(Op::Fma, -offset, total, sum)), 0);
    return select(isInfinite(sum), sum, corrected) / realParameter(std::max(0.0, count - correction), wide);
  });
  return {pivot, residual, variance};
}

Moments plainMoments(const StageRef& source, const Reduction& over, double correction) {
  const StageRef pivot =
      over.mean(computeType(source.dtype()), [&](const Indices& at) { return loadWide(source, at); });
  return momentsAbout(pivot, over, correction,
                      [&](const Indices& at) { return loadWide(source, at) - over.load(pivot, at); });
}

StageRef squareRoots(const StageRef& source) {
  return mapElements(source, [](const Expr& value) { return apply(Op::Sqrt, value); });
}

}  // namespace

StageRef Moments::mean() const {
  return compute(pivot.shape(), [&](const Indices& at) {
    const Expr rough = pivot.load(at);
    return select(isInfinite(rough), rough, rough + residual.load(at));
  });
}

Expr Moments::centred(const StageRef& source, const Reduction& over, const Indices& position) const {
  return loadWide(source, position) - over.load(pivot, position) - over.load(residual, position);
}

Moments moments(const StageRef& source, const Reduction& over) { return plainMoments(source, over, 0); }

Spread spreadOf(const StageRef& source, const Reduction& over, double correction) {
  const DType wide = computeType(source.dtype());
  // PyTorch has no wider type for float64 either, and the squares of float16 always fit.
  if (source.dtype() == DType::Float64 || source.dtype() == DType::Float16) {
    const Moments plain = plainMoments(source, over, correction);
    return {plain.mean(), plain.variance, squareRoots(plain.variance)};
  }
  // The first pass adds up shares of the mean, which cannot overflow, and their magnitudes.
  const auto count = static_cast<double>(over.count());
  const Expr fraction = realParameter(1 / count, wide);
  const auto share = [&](const Indices& at) { return loadWide(source, at) * fraction; };
  const StageRef rough = over.reduce(Op::Add, wide, share);
  const StageRef magnitude =
      over.reduce(Op::Add, wide, [&](const Indices& at) { return apply(Op::Abs, share(at)); });
  const StageRef scale = mapElements(magnitude, [&](const Expr& average) {
    const Expr total = average * realParameter(count, wide);
    return select(total > kGreatestSafeTotal, 1 / kRescaling,
                  select(total < kLeastSafeTotal, kRescaling, cast(1, wide)));
  });
  const StageRef pivot =
      compute(over.kept(), [&](const Indices& at) { return rough.load(at) * scale.load(at); });
  const Moments scaled = momentsAbout(pivot, over, correction, [&](const Indices& at) {
    return apply(Op::Fma, loadWide(source, at), over.load(scale, at), -over.load(pivot, at));
  });
  const auto unscaled = [&](const StageRef& value) {
    return compute(over.kept(), [&](const Indices& at) { return value.load(at) / scale.load(at); });
  };
  return {unscaled(scaled.mean()), unscaled(unscaled(scaled.variance)),
          unscaled(squareRoots(scaled.variance))};
}

Exponentials exponentials(const StageRef& source, const Reduction& over, bool finiteShift) {
  const DType wide = computeType(source.dtype());
  StageRef shift = over.reduce(Op::Max, wide, [&](const Indices& at) { return loadWide(source, at); });
  if (finiteShift) {
    const double least = wide == DType::Float64 ? -DBL_MAX : -FLT_MAX;
    shift = mapElements(shift, [&](const Expr& greatest) { return maximum(greatest, least); });
  }
  const StageRef terms = compute(source.shape(), [&](const Indices& at) {
    return apply(Op::Exp, loadWide(source, at) - over.load(shift, at));
  });
  const StageRef sum = over.reduce(Op::Add, wide, [&](const Indices& at) { return terms.load(at); });
  return {shift, terms, sum, finiteShift};
}

StageRef Exponentials::logSum() const {
  return compute(sum.shape(), [&](const Indices& at) {
    const Expr greatest = shift.load(at);
    return select(isInfinite(greatest), greatest, apply(Op::Log, sum.load(at)) + greatest);
  });
}

StageRef softmax(const Exponentials& parts, const Reduction& over) {
  const StageRef reciprocal = mapElements(parts.sum, [&](const Expr& sum) {
    return parts.finiteShift ? select(equal(sum, 0), 0, 1 / sum) : 1 / sum;
  });
  return compute(parts.terms.shape(),
                 [&](const Indices& at) { return parts.terms.load(at) * over.load(reciprocal, at); });
}

}  // namespace frit
