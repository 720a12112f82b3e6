// torchvision's roi_align: each box is cut into bins, and each bin is the mean of bilinear samples.
#include "base/error.h"
#include "lower/lower_op.h"
#include "ops/common/composing.h"
#include "ops/common/elementwise.h"
#include "ops/families.h"
#include "ops/nn/filters.h"
#include "ops/nn/windows.h"
#include "ops/shape/indexing.h"

namespace frit {
namespace {

/// Adaptive samples are over half an element apart, so at most 4 lie within 1 of an element. The search for
/// them has one to spare on each side.
constexpr int64_t kSamplesNearElement = 6;
/// Cutting the plan to learn the size of the bins costs about as much as this many terms.
constexpr double kMinTermsForCut = 1 << 18;

/// A bin's weights are a product of one for the row and one for the column. This gives one of the two, as
/// tables of [boxes, bins, taps].
class BinAxis {
 public:
  /// `column` is where a box has its first edge. With a `ratio` of 0 or less, a bin has a sample for each
  /// element, and the tables wait for `tapEachElement`.
  BinAxis(const StageRef& boxes, int64_t column, int64_t size, int64_t bins, const Number& scale,
          int64_t ratio, bool aligned)
      : size_(size), bins_(bins), wide_(computeType(boxes.dtype())) {
    const auto edge = [&](const Index& box, int64_t at) {
      return loadWide(boxes, {box, at}) * scale.expr(wide_) - (aligned ? 0.5 : 0.0);
    };
    const Shape each = {boxes.size(0)};
    starts_ = compute(each, [&](const Indices& at) { return edge(at[0], column); });
    lengths_ = compute(each, [&](const Indices& at) {
      const Expr length = edge(at[0], column + 2) - edge(at[0], column);
      return (aligned ? length : atLeast(length, 1)) / realParameter(static_cast<double>(bins), wide_);
    });
    samples_ = mapElements(lengths_, [&](const Expr& length) {
      return ratio > 0 ? realParameter(static_cast<double>(ratio), wide_) : apply(Op::Ceil, length);
    });
    if (ratio > 0) tapEachSample(ratio);
  }

  /// How many elements the longest bin touches, as a tensor. It is rounded up, so that few plans serve all
  /// boxes.
  StageRef longestBin() const {
    const StageRef most = reduce(
        {}, samples_.shape(), Op::Max, positionType(size_),
        [&](const Indices&, const Indices& box) { return boundedPosition(samples_.load(box), 0, size_); });
    return mapElements(most, [](const Expr& samples) { return (samples | 1) + 2; });
  }

  /// The first `taps` elements from each bin's start. The number of samples depends on data, but not that of
  /// the samples near one element.
  void tapEachElement(int64_t taps) {
    const Shape table = {starts_.size(0), bins_, std::min(taps, size_)};
    const auto element = [&](const Indices& at) {
      return atMost(atLeast(apply(Op::Floor, binStart(at)), 0), lastElement()) +
             cast(indexValue(at[2], DType::Int32), wide_);
    };
    // Spare taps stay in the bin, where they cannot meet a NaN from elsewhere in the image.
    positions_ = compute(table, [&](const Indices& at) {
      return boundedPosition(atMost(element(at), apply(Op::Ceil, binStart(at) + lengths_.load({at[0]}))), 0,
                             size_ - 1);
    });
    weights_ =
        reduce(table, {kSamplesNearElement}, Op::Add, wide_, [&](const Indices& at, const Indices& step) {
          const Expr spacing = lengths_.load({at[0]}) / samples_.load({at[0]});
          const Expr first = atLeast(apply(Op::Floor, (element(at) - 1 - binStart(at)) / spacing - 0.5), 0);
          return sampleWeight(at, first + cast(indexValue(step[0], DType::Int32), wide_), element(at));
        });
  }

  int64_t taps() const { return weights_.size(2); }
  Index source(const Indices& at) const { return dataIndex(positions_.load(at), size_); }
  Expr weight(const Indices& at) const { return weights_.load(at); }

 private:
  Expr binStart(const Indices& at) const {
    return starts_.load({at[0]}) + cast(indexValue(at[1], DType::Int32), wide_) * lengths_.load({at[0]});
  }
  Expr samplePosition(const Indices& at, const Expr& sample) const {
    return binStart(at) + (sample + 0.5) * lengths_.load({at[0]}) / samples_.load({at[0]});
  }
  Expr lastElement() const { return realParameter(static_cast<double>(size_ - 1), wide_); }

  /// What a sample gives to an element. One that is up to 1 outside the image counts as on its edge.
  Expr sampleWeight(const Indices& at, const Expr& sample, const Expr& element) const {
    const Expr position = samplePosition(at, sample);
    const Expr count = samples_.load({at[0]});
    const Expr share = 1 - abs(atMost(atLeast(position, 0), lastElement()) - element);
    return select((sample < count) & (position >= -1) & (position <= lastElement() + 1) & (share > 0),
                  share / count, 0);
  }

  /// The two elements round each sample.
  void tapEachSample(int64_t ratio) {
    const Shape table = {starts_.size(0), bins_, numel({2, ratio})};
    const auto sample = [&](const Indices& at) { return cast(indexValue(at[2] / 2, DType::Int32), wide_); };
    const auto element = [&](const Indices& at) {
      const Expr position = atMost(atLeast(samplePosition(at, sample(at)), 0), lastElement());
      return apply(Op::Floor, position) + cast(indexValue(at[2] % 2, DType::Int32), wide_);
    };
    positions_ =
        compute(table, [&](const Indices& at) { return boundedPosition(element(at), 0, size_ - 1); });
    weights_ = compute(table, [&](const Indices& at) { return sampleWeight(at, sample(at), element(at)); });
  }

  int64_t size_;
  int64_t bins_;
  DType wide_;
  // For each box: its first edge, and the length and the number of samples of one bin.
  StageRef starts_;
  StageRef lengths_;
  StageRef samples_;
  StageRef positions_;
  StageRef weights_;
};

/// The operands that both ops share: the first five and the last two. A position is (box, channel, bin row,
/// bin column), and a tap is (row, column).
class Regions {
 public:
  Regions(const Call& call, const Shape& image)
      : boxes_(floatingTensor(call[1])), images_(image.empty() ? 0 : image[0]) {
    if (image.size() != 4 || numel(takeLast(image, 2)) == 0)
      fail("expected [batch, channels, height, width] with no empty plane, not {}", str(image));
    if (boxes_.rank() != 2 || boxes_.size(1) != 5)
      fail("expected boxes of shape [count, 5], not {}", str(boxes_.shape()));
    if (const DType dtype = call[0].tensor().dtype(); dtype != boxes_.dtype())
      fail("the boxes are {}, but the input is {}", name(boxes_.dtype()), name(dtype));
    const Shape bins = perDimension(Operand::List{call[3], call[4]}, 2, "output size", 0);
    const Operand::List sampling = takeLast(call.operands(), 2);
    // A box is (image, left, top, right, bottom).
    for (const int axis : {0, 1})
      axes_.emplace_back(boxes_, 2 - axis, image[2 + axis], bins[axis], call[2].number(),
                         sampling[0].integer(), sampling[1].boolean());
    shape_ = {boxes_.size(0), image[1], bins[0], bins[1]};
    if (sampling[0].integer() > 0) return;
    // Without reading the boxes, any bin may cover the whole image.
    const double terms = static_cast<double>(numel(shape_)) * static_cast<double>(image[2] * image[3]);
    const bool readsBoxes = terms >= kMinTermsForCut && call.lowering().device() == Device::CPU;
    Shape taps = takeLast(image, 2);
    if (readsBoxes) {
      const Operand both =
          call.op("aten::stack", {Operand::List{axes_[0].longestBin(), axes_[1].longestBin()}});
      std::ranges::transform(call.lowering().valuesOf(both.tensor()), taps.begin(), &Scalar::integer);
    }
    for (const int axis : {0, 1}) axes_[axis].tapEachElement(taps[axis]);
  }

  const Shape& shape() const { return shape_; }
  Shape taps() const { return {axes_[0].taps(), axes_[1].taps()}; }
  Indices source(const Indices& at, const Indices& tap) const {
    return {checkedIndex(boxes_.load({at[0], 0}), images_, boxes_.size(0)), at[1],
            axes_[0].source({at[0], at[2], tap[0]}), axes_[1].source({at[0], at[3], tap[1]})};
  }
  Expr weight(const Indices& at, const Indices& tap) const {
    return axes_[0].weight({at[0], at[2], tap[0]}) * axes_[1].weight({at[0], at[3], tap[1]});
  }

 private:
  StageRef boxes_;
  int64_t images_;
  std::vector<BinAxis> axes_;
  Shape shape_;
};

StageRef alignRegions(const Call& call) {
  const StageRef input = floatingTensor(call[0]);
  const Regions regions(call, input.shape());
  const auto term = [&](const Indices& at, const Indices& tap) {
    return loadWide(input, regions.source(at, tap)) * regions.weight(at, tap);
  };
  return castElements(reduce(regions.shape(), regions.taps(), Op::Add, computeType(input.dtype()), term),
                      input.dtype());
}

StageRef alignRegionsGradient(const Call& call) {
  const StageRef gradient = floatingTensor(call[0]);
  const Shape image = {call[5].integer(), call[6].integer(), call[7].integer(), call[8].integer()};
  const Regions regions(call, image);
  requireShape(gradient, regions.shape(), "the gradient");
  const StageRef sums = combineAt(
      filledWith(image, constant(computeType(gradient.dtype()), {})), append(regions.shape(), regions.taps()),
      [&](const Indices& at) { return regions.source(at, takeLast(at, 2)); },
      [&](const Indices& at) {
        return loadWide(gradient, dropLast(at, 2)) * regions.weight(at, takeLast(at, 2));
      });
  return castElements(sums, gradient.dtype());
}

}  // namespace

void registerRegions(Registrar& ops) {
  ops.add(
      "torchvision::roi_align(Tensor input, Tensor rois, float spatial_scale, int pooled_height, int "
      "pooled_width, "
      "int sampling_ratio, bool aligned)",
      OpClass::Indexing, alignRegions);
  ops.add(
      "torchvision::_roi_align_backward(Tensor grad, Tensor rois, float spatial_scale, int pooled_height, "
      "int pooled_width, int batch_size, int channels, int height, int width, int sampling_ratio, bool "
      "aligned)",
      OpClass::Indexing, alignRegionsGradient);
}

}  // namespace frit
