// Pooling over the last two dimensions.
#include "ops/nn/windows.h"

#include <numeric>

#include "base/error.h"
#include "lower/movement.h"
#include "ops/common/composing.h"
#include "ops/families.h"

namespace frit {

Shape perDimension(const Operand& option, size_t count, const char* role, int64_t least) {
  // The bound keeps products of two options from overflowing.
  const int64_t most = highest(DType::Int32).integer();
  Shape values = option.integers();
  if (values.size() != 1 && values.size() != count)
    fail("{} {} must have 1 or {} values", role, str(values), count);
  for (const int64_t value : values) {
    if (value < least || value > most)
      fail("{} {} must lie between {} and {}", role, str(values), least, most);
  }
  values.resize(count, values.front());
  return values;
}

std::vector<Window> makeWindows(const Shape& sizes, const Operand& stride, const Operand& padding,
                                const Operand& dilation) {
  const Shape taps = perDimension(sizes, sizes.size(), "kernel size", 1);
  const Shape strides = perDimension(stride, sizes.size(), "stride", 1);
  const Shape paddings = perDimension(padding, sizes.size(), "padding", 0);
  const Shape dilations = perDimension(dilation, sizes.size(), "dilation", 1);
  std::vector<Window> windows(sizes.size());
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    windows[dim] = {taps[dim], strides[dim], paddings[dim], dilations[dim]};
  }
  return windows;
}

namespace {

void requirePlanes(const StageRef& input) {
  if ((input.rank() != 3 && input.rank() != 4) || input.size(-1) == 0 || input.size(-2) == 0) {
    fail("expected [channels, height, width] with an optional batch and no empty plane, not {}",
         str(input.shape()));
  }
}

/// The operands (self, kernel_size, stride, padding) of max and average pooling.
struct Pooling {
  Pooling(const Call& call, const Operand& dilation, bool ceilMode)
      : input(call[0].tensor()),
        taps(perDimension(call[1], 2, "kernel size", 1)),
        windows(makeWindows(taps, call[2].integers().empty() ? call[1] : call[2], call[3], dilation)),
        shape(dropLast(input.shape(), 2)) {
    requirePlanes(input);
    for (const int axis : {0, 1}) {
      const Window& window = windows[axis];
      if (window.padding > window.size / 2) {
        fail("padding {} is more than half of the kernel size {}", window.padding, window.size);
      }
      const int64_t travel = extent(axis) + 2 * window.padding - window.span();
      int64_t steps = ceilMode ? ceilDivide(travel, window.stride) : floorDivide(travel, window.stride);
      // The last window must start before the padding at the end.
      if (ceilMode && steps * window.stride >= extent(axis) + window.padding) --steps;
      if (steps < 0) fail("the kernel {} is larger than the padded input {}", str(taps), str(input.shape()));
      shape.push_back(steps + 1);
    }
  }

  int64_t extent(int axis) const { return input.size(axis - 2); }
  Indices source(Indices at, const Indices& tap) const {
    for (const int axis : {0, 1}) at.end()[axis - 2] = windows[axis].source(at.end()[axis - 2], tap[axis]);
    return at;
  }
  /// Combines each window, in the compute type. Padding does not change the result.
  StageRef combine(Op op) const {
    const DType wide = computeType(input.dtype());
    const DType stored = storageType(input.dtype());
    const Expr padding = constant(stored, op == Op::Max ? lowest(stored) : Scalar());
    const auto element = [&](const Indices& at, const Indices& tap) {
      return input.loadOr(source(at, tap), padding);
    };
    return asWindow(reduce(shape, taps, op, wide, element, kMaxUnrolledTaps));
  }

  StageRef input;
  Shape taps;
  std::vector<Window> windows;
  Shape shape;
};

/// Where in its plane each maximum is. PyTorch takes the first of equal values but the last NaN, so a NaN
/// at position p bids p, a value equal to the maximum bids -1 - p, and the highest bid wins.
StageRef maximumPositions(const Pooling& pooling, const StageRef& maxima) {
  const StageRef& input = pooling.input;
  const DType dtype = positionType(input.size(-2) * input.size(-1));
  const StageRef positions = compute({input.size(-2), input.size(-1)}, [&](const Indices& at) {
    return indexValue(at[0] * input.size(-1) + at[1], dtype);
  });
  const auto bid = [&](const Indices& at, const Indices& tap) {
    const Indices source = pooling.source(at, tap);
    const Expr value = cast(input.loadOr(source, 0), maxima.dtype());
    const Expr position = positions.loadOr({source.end() - 2, source.end()}, constant(dtype, highest(dtype)));
    const Expr tied = select(equal(value, maxima.load(at)), ~position, constant(dtype, lowest(dtype)));
    return select(notEqual(value, value), position, tied);
  };
  return mapElements(reduce(pooling.shape, pooling.taps, Op::Max, dtype, bid, kMaxUnrolledTaps),
                     [](const Expr& best) { return cast(maximum(best, ~best), DType::Int64); });
}

Operand maxPool(const Call& call, bool withPositions) {
  const Pooling pooling(call, call[4], call[5].boolean());
  const StageRef maxima = pooling.combine(Op::Max);
  const StageRef values =
      quantizedLike(pooling.input, castElements(maxima, storageType(pooling.input.dtype())));
  return withPositions ? Operand::List{values, maximumPositions(pooling, maxima)} : Operand(values);
}

/// How many taps of a window count towards its average. What ceil_mode adds past the padding never does.
Expr countedTaps(const Pooling& pooling, int axis, const Index& output, bool countPadding) {
  const Window& window = pooling.windows[axis];
  const int64_t margin = countPadding ? window.padding : 0;
  const int64_t end = pooling.extent(axis) + margin;
  const Index start = window.source(output, 0);
  if (start.range().low >= -margin && start.range().high + window.size <= end)
    return integerParameter(window.size);
  return minimum(indexValue(start + window.size), integerParameter(end)) -
         maximum(indexValue(start), integerParameter(-margin));
}

/// Divides each plane of `sums` by `divisor`, a function of the position in the plane.
StageRef dividePlanes(const StageRef& sums, DType dtype, const ComputeBody& divisor) {
  const Shape plane = {sums.size(-2), sums.size(-1)};
  const StageRef divisors =
      compute(plane, [&](const Indices& at) { return cast(divisor(at), sums.dtype()); });
  return compute(sums.shape(),
                 [&](const Indices& at) { return cast(sums.load(at) / divisors.loadBroadcast(at), dtype); });
}

StageRef averagePool(const Call& call) {
  const DType dtype = plainTensor(call[0]).dtype();
  const Pooling pooling(call, 1, call[4].boolean());
  if (!call[6].isNone() && call[6].integer() == 0) fail("divisor_override must not be 0");
  return dividePlanes(pooling.combine(Op::Add), dtype, [&](const Indices& at) {
    if (!call[6].isNone()) return call[6].number().expr(DType::Int64);
    return countedTaps(pooling, 0, at[0], call[5].boolean()) *
           countedTaps(pooling, 1, at[1], call[5].boolean());
  });
}

/// Divides `input` positions among `output` windows, which overlap and differ unless that comes out even.
struct AdaptiveAxis {
  int64_t input;
  int64_t output;

  bool even() const { return input % output == 0; }
  int64_t longest() const { return ceilDivide(input + output - std::gcd(input, output), output); }
  Index start(const Index& window) const { return window * input / output; }
  Expr length(const Index& window) const {
    if (even()) return integerParameter(input / output);
    return indexValue(((window + 1) * input + (output - 1)) / output - start(window));
  }
};

StageRef adaptiveAveragePool(const Call& call) {
  const StageRef input = floatingTensor(call[0]);
  const Shape plane = perDimension(call[1], 2, "output size", 0);
  if (plane == Shape{1, 1} && input.rank() > 1)
    return call.op("aten::mean", {input, Shape{-2, -1}, true}).tensor();
  requirePlanes(input);
  const Shape shape = append(dropLast(input.shape(), 2), plane);
  if (numel(shape) == 0) return compute(shape, [&](const Indices&) { return constant(input.dtype(), {}); });
  numel({input.size(-2), input.size(-1), plane[0], plane[1]});

  const std::array<AdaptiveAxis, 2> axes = {{{input.size(-2), plane[0]}, {input.size(-1), plane[1]}}};
  const auto element = [&](const Indices& at, const Indices& tap) {
    const Indices window(at.end() - 2, at.end());
    Expr value = input.loadOr(
        append(dropLast(at, 2), {axes[0].start(window[0]) + tap[0], axes[1].start(window[1]) + tap[1]}), 0);
    for (const int axis : {0, 1}) {
      if (!axes[axis].even())
        value = select(indexValue(tap[axis]) < axes[axis].length(window[axis]), value, 0);
    }
    return value;
  };
  const StageRef sums =
      reduce(shape, {axes[0].longest(), axes[1].longest()}, Op::Add, computeType(input.dtype()), element,
             axes[0].even() && axes[1].even() ? kMaxUnrolledTaps : kTinyExtent);
  return dividePlanes(sums, input.dtype(),
                      [&](const Indices& at) { return axes[0].length(at[0]) * axes[1].length(at[1]); });
}

}  // namespace

void registerWindows(Registrar& ops) {
  const auto add = [&](const char* op, const char* parameters, Lower lower) {
    ops.add(fmt::format("aten::{}(Tensor self, {})", op, parameters), OpClass::Window, std::move(lower));
  };
  const char* const sliding =
      "int[] kernel_size, int[] stride=[], int[] padding=0, int[] dilation=1, bool ceil_mode=False";
  add("max_pool2d", sliding, [](const Call& call) { return maxPool(call, false); });
  add("max_pool2d_with_indices", sliding, [](const Call& call) { return maxPool(call, true); });
  add("avg_pool2d",
      "int[] kernel_size, int[] stride=[], int[] padding=0, bool ceil_mode=False, bool "
      "count_include_pad=True, "
      "int? divisor_override=None",
      averagePool);
  add("adaptive_avg_pool2d", "int[] output_size", adaptiveAveragePool);
  ops.alias("aten::_adaptive_avg_pool2d", "aten::adaptive_avg_pool2d");
}

}  // namespace frit
