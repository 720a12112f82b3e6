// Sampling an image or a volume at the points of a grid, its gradients, and affine grids.
#include <algorithm>

#include "base/error.h"
#include "ops/common/composing.h"
#include "ops/common/elementwise.h"
#include "ops/families.h"
#include "ops/nn/filters.h"
#include "ops/shape/indexing.h"

namespace frit {
namespace {

// Both are numbered as ATen numbers them.
enum class GridBlend : uint8_t { Linear, Nearest, Cubic };
enum class GridPadding : uint8_t { Zeros, Border, Reflection };

/// A value, and its derivative by the grid's coordinate.
struct Sloped {
  Expr value;
  Expr slope;
};

/// One of the inputs along a dimension that a point blends.
struct GridTap {
  Index source;   ///< The nearest that exists.
  Expr isInside;  ///< Where it is false, the tap reads 0.
  Sloped weight;
};

/// One spatial dimension of the input.
struct GridAxis {
  int64_t size;
  GridBlend blend;
  GridPadding padding;
  bool alignCorners;

  /// A coordinate from -1 to 1, in elements. Cubic blends pad each tap instead of the point.
  Sloped locate(const Expr& coordinate) const {
    const Expr half =
        realParameter(static_cast<double>(alignCorners ? size - 1 : size) / 2, coordinate.dtype());
    const Sloped position = {
        alignCorners ? (coordinate + 1) * half : apply(Op::Fma, coordinate + 1, half, -0.5), half};
    return blend == GridBlend::Cubic ? position : padded(position);
  }

  Sloped padded(Sloped position) const {
    if (padding == GridPadding::Zeros) return position;
    const DType dtype = position.value.dtype();
    if (padding == GridPadding::Reflection && size > 1) {
      const double mirror = alignCorners ? 0 : -0.5;
      const Expr period = realParameter(2 * static_cast<double>(alignCorners ? size - 1 : size), dtype);
      const Expr distance = abs(position.value - mirror);
      const Expr rest = distance - apply(Op::Trunc, distance / period) * period;
      const Expr returns = period - rest < rest;
      position = {select(returns, period - rest, rest) + mirror,
                  select((position.value < mirror) ^ returns, -position.slope, position.slope)};
    }
    const Expr last = realParameter(static_cast<double>(size - 1), dtype);
    const Expr isPastFirst = position.value > 0;
    return {atMost(select(isPastFirst, position.value, 0), last),
            select(isPastFirst & (position.value < last), position.slope, 0)};
  }

  /// The slopes of the weights are by `position`.
  std::vector<GridTap> tapsRound(const Expr& position) const {
    const Expr one = cast(1, position.dtype());
    if (blend == GridBlend::Nearest) return {tapAt(apply(Op::Round, position), {one, one - one})};
    const Expr before = apply(Op::Floor, position);
    const Expr share = position - before;
    if (blend == GridBlend::Linear)
      return {tapAt(before, {1 - share, -one}), tapAt(before + 1, {share, one})};
    std::vector<GridTap> taps;
    for (const int offset : {-1, 0, 1, 2}) {
      const Expr distance = offset > 0 ? offset - share : share - offset;
      const Expr slope = cubicSlope(distance, kCubicSharpness);
      taps.push_back(tapAt(padded({before + offset, one}).value,
                           {cubicWeight(distance, kCubicSharpness), offset > 0 ? -slope : slope}));
    }
    return taps;
  }

  GridTap tapAt(const Expr& whole, Sloped weight) const {
    const Expr nearest = boundedPosition(whole, 0, size - 1);
    const Expr isInside =
        padding == GridPadding::Zeros ? equal(cast(nearest, whole.dtype()), whole) : cast(1, DType::Bool);
    return {dataIndex(nearest, size), isInside, std::move(weight)};
  }
};

/// The operands (input, grid, interpolation_mode, padding_mode, align_corners), from position `first`. A
/// position in the result is (batch, channel, point...).
class GridSampler {
 public:
  GridSampler(const Call& call, size_t first, int64_t dimensions)
      : input_(floatingTensor(call[first])),
        grid_(call[first + 1].tensor()),
        wide_(computeType(input_.dtype())) {
    if (dimensions < 1 || input_.rank() != dimensions + 2 || grid_.rank() != input_.rank() ||
        grid_.size(0) != input_.size(0) || grid_.size(-1) != dimensions ||
        numel(takeLast(input_.shape(), dimensions)) == 0) {
      fail("cannot sample input {} at grid {} in {} dimensions", str(input_.shape()), str(grid_.shape()),
           dimensions);
    }
    if (grid_.dtype() != input_.dtype())
      fail("the grid is {}, but the input is {}", name(grid_.dtype()), name(input_.dtype()));
    const int64_t blend = call[first + 2].integer();
    const int64_t padding = call[first + 3].integer();
    if (blend < 0 || blend > 2 || padding < 0 || padding > 2)
      fail("the interpolation mode {} and the padding mode {} must each be 0, 1 or 2", blend, padding);
    for (int64_t axis = 0; axis < dimensions; ++axis) {
      axes_.push_back({input_.size(2 + axis), static_cast<GridBlend>(blend),
                       static_cast<GridPadding>(padding), call[first + 4].boolean()});
      // A stage of their own, so that the channels share it.
      positions_.push_back(compute(dropLast(grid_.shape(), 1),
                                   [&](const Indices& point) { return locate(axis, point).value; }));
    }
  }

  Shape shape() const {
    Shape shape = dropLast(grid_.shape(), 1);
    shape.insert(shape.begin() + 1, input_.size(1));
    return shape;
  }

  StageRef sample() const {
    return asWindow(compute(shape(), [&](const Indices& at) {
      return cast(blendFrom({at[0], at[1]}, tapsAt(at), -1), input_.dtype());
    }));
  }

  /// One scatter for each corner of a point's neighbourhood.
  StageRef inputGradient(const StageRef& gradient) const {
    const Indices at = variables(shape());
    const auto taps = tapsAt(at);
    Shape counts;
    for (const auto& along : taps) counts.push_back(std::ssize(along));
    StageRef sums = filledWith(input_.shape(), constant(wide_, {}));
    Shape corner(counts.size());
    do {
      Indices destination = {at[0], at[1]};
      Expr share = loadWide(gradient, at);
      for (size_t axis = 0; axis < axes_.size(); ++axis) {
        const GridTap& tap = taps[axis][corner[axis]];
        destination.push_back(tap.source);
        share = select(tap.isInside, share * tap.weight.value, 0);
      }
      sums = combineAt(
          sums, shape(), [&](const Indices&) { return destination; }, [&](const Indices&) { return share; });
    } while (advance(corner, counts));
    return castElements(sums, input_.dtype());
  }

  /// One tensor for each of the grid's coordinates.
  Operand::List gridGradients(const StageRef& gradient) const {
    const Shape points = dropLast(grid_.shape(), 1);
    Operand::List coordinates;
    for (int64_t axis = std::ssize(axes_) - 1; axis >= 0; --axis) {
      const StageRef sums =
          reduce(points, {input_.size(1)}, Op::Add, wide_, [&](Indices at, const Indices& channel) {
            at.insert(at.begin() + 1, channel[0]);
            return loadWide(gradient, at) * blendFrom({at[0], at[1]}, tapsAt(at), axis);
          });
      coordinates.emplace_back(compute(points, [&](const Indices& point) {
        return cast(sums.load(point) * locate(axis, point).slope, grid_.dtype());
      }));
    }
    return coordinates;
  }

 private:
  using Taps = std::vector<std::vector<GridTap>>;

  /// The grid lists its coordinates from the last dimension to the first.
  Sloped locate(int64_t axis, const Indices& point) const {
    return axes_[axis].locate(loadWide(grid_, append(point, {grid_.size(-1) - 1 - axis})));
  }

  Taps tapsAt(Indices at) const {
    at.erase(at.begin() + 1);
    Taps taps;
    for (size_t axis = 0; axis < axes_.size(); ++axis)
      taps.push_back(axes_[axis].tapsRound(positions_[axis].load(at)));
    return taps;
  }

  /// Blends along the dimensions that `source` lacks. Along `derived`, if any, it gives the derivative.
  Expr blendFrom(const Indices& source, const Taps& taps, int64_t derived) const {
    const int64_t axis = std::ssize(source) - 2;
    if (axis == std::ssize(taps)) return loadWide(input_, source);
    Expr sum;
    for (const GridTap& tap : taps[axis]) {
      const Expr value = select(tap.isInside, blendFrom(append(source, {tap.source}), taps, derived), 0);
      const Expr& weight = axis == derived ? tap.weight.slope : tap.weight.value;
      sum = sum ? apply(Op::Fma, value, weight, sum) : value * weight;
    }
    return sum;
  }

  StageRef input_;
  StageRef grid_;
  DType wide_;
  std::vector<GridAxis> axes_;
  std::vector<StageRef> positions_;  ///< For each axis, where each point lies along it.
};

Operand::List gridSampleGradients(const Call& call, int64_t dimensions) {
  const GridSampler sampler(call, 1, dimensions);
  const StageRef gradient = floatingTensor(call[0]);
  requireShape(gradient, sampler.shape(), "the gradient");
  return {sampler.inputGradient(gradient), call.op("aten::stack", {sampler.gridGradients(gradient), -1})};
}

StageRef affineGrid(const Call& call) {
  const StageRef theta = floatingTensor(call[0]);
  const Shape sizes = call[1].integers();
  if (sizes.size() != 4 && sizes.size() != 5)
    fail("expected the size of an image or a volume, not {}", str(sizes));
  const int64_t dimensions = std::ssize(sizes) - 2;
  requireShape(theta, {sizes[0], dimensions, dimensions + 1}, "theta");
  const DType wide = computeType(theta.dtype());
  const Shape plane = takeLast(sizes, dimensions);
  return compute(append(append(Shape{sizes[0]}, plane), {dimensions}), [&](const Indices& at) {
    Expr sum = loadWide(theta, {at[0], at.back(), dimensions});
    for (int64_t axis = 0; axis < dimensions; ++axis) {
      // Twice the distance from the middle, over the distance from -1 to 1.
      const int64_t size = plane[axis];
      const auto width = static_cast<double>(std::max<int64_t>(call[2].boolean() ? size - 1 : size, 1));
      const Expr coordinate = cast(indexValue(at[1 + axis] * 2 - (size - 1), positionType(2 * size)), wide) /
                              realParameter(width, wide);
      sum = apply(Op::Fma, coordinate, loadWide(theta, {at[0], at.back(), dimensions - 1 - axis}), sum);
    }
    return cast(sum, theta.dtype());
  });
}

}  // namespace

void registerGrids(Registrar& ops) {
  const char* const operands =
      "Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners";
  ops.add(fmt::format("aten::grid_sampler({})", operands), OpClass::Indexing, [](const Call& call) {
    return GridSampler(call, 0, std::min<int64_t>(call[0].tensor().rank() - 2, 3)).sample();
  });
  for (const int dimensions : {2, 3}) {
    ops.add(fmt::format("aten::grid_sampler_{}d({})", dimensions, operands), OpClass::Indexing,
            [=](const Call& call) { return GridSampler(call, 0, dimensions).sample(); });
    ops.add(fmt::format("aten::grid_sampler_{}d_backward(Tensor grad_output, {}, bool[] output_mask)",
                        dimensions, operands),
            OpClass::Indexing, [=](const Call& call) { return gridSampleGradients(call, dimensions); });
  }
  ops.add("aten::affine_grid_generator(Tensor theta, int[] size, bool align_corners)", OpClass::Indexing,
          affineGrid);
}

}  // namespace frit
