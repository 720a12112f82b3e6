// Max and average pools over the last one, two or three dimensions, and their gradients.
#include <numeric>

#include "base/error.h"
#include "lower/values/movement.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/nn/windows.h"
#include "ops/shape/indexing.h"
#include "ops/shape/views.h"

namespace frit {
namespace {

/// The windows along one dimension.
struct PoolAxis {
  int64_t input;
  int64_t output;
  Window window;
  /// The input is divided among windows that overlap and differ in length. `window.size` is the longest.
  bool uneven = false;

  Index source(const Index& at, const Index& tap) const {
    return uneven ? at * input / output + tap : window.source(at, tap);
  }

  /// How many taps count towards an average. What ceil_mode adds past the padding never does.
  Expr length(const Index& at, bool countPadding = false) const {
    const Index start = source(at, 0);
    if (uneven) return indexValue(((at + 1) * input + (output - 1)) / output - start);
    const int64_t margin = countPadding ? window.padding : 0;
    if (start.range().low >= -margin && start.range().high + window.size <= input + margin)
      return integerParameter(window.size);
    return minimum(indexValue(start + window.size), integerParameter(input + margin)) -
           maximum(indexValue(start), integerParameter(-margin));
  }
};

/// The *plane* is the pooled dimensions, however many they are.
struct Pool {
  StageRef input;
  std::vector<PoolAxis> axes;

  int64_t dimensions() const { return std::ssize(axes); }
  Shape inputPlane() const { return takeLast(input.shape(), dimensions()); }
  Shape outputPlane() const {
    Shape plane;
    for (const PoolAxis& axis : axes) plane.push_back(axis.output);
    return plane;
  }
  Shape shape() const { return append(dropLast(input.shape(), dimensions()), outputPlane()); }

  /// Combines `term` of each position in a window, which may lie in the padding. `neutral` changes no result.
  StageRef reduceWindows(Op op, const Expr& neutral,
                         const std::function<Expr(const Indices& at, const Indices& source)>& term) const {
    Shape taps;
    for (const PoolAxis& axis : axes) taps.push_back(axis.window.size);
    const auto body = [&](const Indices& at, const Indices& tap) {
      const Indices window = takeLast(at, dimensions());
      Indices source = dropLast(at, dimensions());
      for (size_t k = 0; k < axes.size(); ++k) source.push_back(axes[k].source(window[k], tap[k]));
      Expr value = term(at, source);
      for (size_t k = 0; k < axes.size(); ++k) {
        if (axes[k].uneven) value = select(indexValue(tap[k]) < axes[k].length(window[k]), value, neutral);
      }
      return value;
    };
    const int64_t unrolled = std::ranges::any_of(axes, &PoolAxis::uneven) ? kTinyExtent : kMaxUnrolledTaps;
    return reduce(shape(), taps, op, computeType(neutral.dtype()), body, unrolled);
  }

  /// Each window's sum or maximum, in the compute type.
  StageRef combine(Op op) const {
    const DType stored = storageType(input.dtype());
    const Expr padding = constant(stored, op == Op::Max ? lowest(stored) : Scalar());
    return asWindow(reduceWindows(
        op, padding, [&](const Indices&, const Indices& source) { return input.loadOr(source, padding); }));
  }
};

void requirePlanes(const StageRef& input, int64_t dimensions) {
  const int64_t leading = input.rank() - dimensions;
  if ((leading != 1 && leading != 2) || numel(takeLast(input.shape(), dimensions)) == 0) {
    fail("expected channels and {} dimensions that are not empty, with an optional batch, not {}", dimensions,
         str(input.shape()));
  }
}

/// `operands` start with (self, kernel_size, stride, padding).
Pool slidingPool(const Operand::List& operands, int64_t dimensions, const Operand& dilation, bool ceilMode) {
  Pool pool{operands[0].tensor(), {}};
  const Shape taps = perDimension(operands[1], dimensions, "kernel size", 1);
  const auto windows =
      makeWindows(taps, operands[2].integers().empty() ? operands[1] : operands[2], operands[3], dilation);
  requirePlanes(pool.input, dimensions);
  for (const Window& window : windows) {
    if (window.padding > window.size / 2)
      fail("padding {} is more than half of the kernel size {}", window.padding, window.size);
    const int64_t extent = pool.input.size(pool.dimensions() - dimensions);
    const int64_t count = window.count(extent, window.padding, ceilMode);
    if (count < 1)
      fail("the kernel {} is larger than the padded input {}", str(taps), str(pool.input.shape()));
    pool.axes.push_back({extent, count, window});
  }
  return pool;
}

Pool adaptivePool(const StageRef& input, const Shape& plane) {
  requirePlanes(input, std::ssize(plane));
  Pool pool{input, {}};
  for (const int64_t output : plane) {
    const int64_t extent = input.size(pool.dimensions() - std::ssize(plane));
    numel({extent, output});
    const int64_t longest = output == 0 ? 1 : ceilDivide(extent + output - std::gcd(extent, output), output);
    pool.axes.push_back({extent, output, {longest, longest}, output != 0 && extent % output != 0});
  }
  return pool;
}

/// Where in its plane each maximum is. PyTorch takes the first of equal values but the last NaN, so a NaN
/// at position p bids p, a value equal to the maximum bids -1 - p, and the highest bid wins.
StageRef maximumPositions(const Pool& pool, const StageRef& maxima) {
  const Shape plane = pool.inputPlane();
  const DType dtype = positionType(numel(plane));
  const StageRef positions = compute(
      plane, [&](const Indices& at) { return indexValue(linearize(at, contiguousStrides(plane)), dtype); });
  const Expr noBid = constant(dtype, lowest(dtype));
  const auto bid = [&](const Indices& at, const Indices& source) {
    const Expr value = cast(pool.input.loadOr(source, 0), maxima.dtype());
    const Expr position =
        positions.loadOr(takeLast(source, pool.dimensions()), constant(dtype, highest(dtype)));
    return select(notEqual(value, value), position, select(equal(value, maxima.load(at)), ~position, noBid));
  };
  return mapElements(pool.reduceWindows(Op::Max, noBid, bid),
                     [](const Expr& best) { return cast(maximum(best, ~best), DType::Int64); });
}

Operand maxPool(const Pool& pool, bool withPositions) {
  const StageRef maxima = pool.combine(Op::Max);
  const StageRef values = quantizedLike(pool.input, castElements(maxima, storageType(pool.input.dtype())));
  return withPositions ? Operand::List{values, maximumPositions(pool, maxima)} : Operand(values);
}

StageRef maxPoolGradient(const Operand& given, const Operand& self, const Operand& indices,
                         int64_t dimensions) {
  const StageRef gradient = floatingTensor(given);
  const StageRef positions = indexTensor(indices);
  const Shape shape = self.tensor().shape();
  requirePlanes(self.tensor(), dimensions);
  const Shape leading = dropLast(shape, dimensions);
  requireShape(gradient, append(leading, takeLast(positions.shape(), dimensions)), "the gradient");
  requireShape(positions, gradient.shape(), "indices");
  const int64_t area = numel(takeLast(shape, dimensions));
  const auto destination = [&](const Indices& at) {
    return append(dropLast(at, dimensions), {checkedIndex(positions.load(at), area, positions.numel())});
  };
  const StageRef zeros = filledWith(append(leading, {area}), constant(gradient.dtype(), {}));
  return reshapeView(
      combineAt(zeros, gradient.shape(), destination, [&](const Indices& at) { return gradient.load(at); }),
      shape);
}

/// `values`, which has the shape of the pool's result, over the size of each window. It gives the compute
/// type.
StageRef overWindowSizes(const StageRef& values, const Pool& pool, bool countPadding = false,
                         const Operand& divisor = {}) {
  if (!divisor.isNone() && divisor.integer() == 0) fail("divisor_override must not be 0");
  const DType wide = computeType(values.dtype());
  const StageRef sizes = compute(pool.outputPlane(), [&](const Indices& at) {
    if (!divisor.isNone()) return divisor.number().expr(wide);
    Expr size = pool.axes[0].length(at[0], countPadding);
    for (size_t k = 1; k < at.size(); ++k) size = size * pool.axes[k].length(at[k], countPadding);
    return cast(size, wide);
  });
  return compute(values.shape(),
                 [&](const Indices& at) { return loadWide(values, at) / sizes.loadBroadcast(at); });
}

StageRef averagePool(const Call& call, int64_t dimensions) {
  const DType dtype = plainTensor(call[0]).dtype();
  const Pool pool = slidingPool(call.operands(), dimensions, 1, call[4].boolean());
  return castElements(overWindowSizes(pool.combine(Op::Add), pool, call[5].boolean(), call[6]), dtype);
}

StageRef averagePoolGradient(const Call& call, int64_t dimensions) {
  const StageRef gradient = floatingTensor(call[0]);
  const Pool pool = slidingPool({call[1], call[2], call[3], call[4]}, dimensions, 1, call[5].boolean());
  requireShape(gradient, pool.shape(), "the gradient");
  const StageRef shares = overWindowSizes(gradient, pool, call[6].boolean(), call[7]);
  std::vector<Window> windows;
  for (const PoolAxis& axis : pool.axes) windows.push_back(axis.window);
  const auto share = [&](const Indices& at, const Indices&) { return shares.loadOr(at, 0); };
  return castElements(sumOverWindows(pool.input.shape(), windows, pool.outputPlane(), shares.dtype(), share),
                      gradient.dtype());
}

StageRef adaptiveAveragePool(const Call& call, int64_t dimensions) {
  const StageRef input = floatingTensor(call[0]);
  const Shape plane = perDimension(call[1], dimensions, "output size", 0);
  if (numel(plane) == 1 && input.rank() >= dimensions)
    return call.op("aten::mean", {input, takeLast(Shape{-3, -2, -1}, dimensions), true}).tensor();
  const Pool pool = adaptivePool(input, plane);
  return castElements(overWindowSizes(pool.combine(Op::Add), pool), input.dtype());
}

/// The windows that hold an input are just the window of that input in a pool from the result back.
StageRef adaptiveAveragePoolGradient(const Call& call, int64_t dimensions) {
  const StageRef gradient = floatingTensor(call[0]);
  requirePlanes(gradient, dimensions);
  const Pool pool = adaptivePool(call[1].tensor(), takeLast(gradient.shape(), dimensions));
  requireShape(gradient, pool.shape(), "the gradient");
  return castElements(adaptivePool(overWindowSizes(gradient, pool), pool.inputPlane()).combine(Op::Add),
                      gradient.dtype());
}

void registerPoolsOf(Registrar& ops, int64_t dimensions) {
  const auto add = [&](const char* schema, Lower lower) {
    ops.add(fmt::format(fmt::runtime(schema), dimensions), OpClass::Window, std::move(lower));
  };
  const auto sliding = [=](bool withPositions) {
    return [=](const Call& call) {
      return maxPool(slidingPool(call.operands(), dimensions, call[4], call[5].boolean()), withPositions);
    };
  };
  add("aten::max_pool{}d(Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, int[] dilation=1, "
      "bool ceil_mode=False)",
      sliding(false));
  add("aten::max_pool{}d_with_indices(Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, "
      "int[] dilation=1, bool ceil_mode=False)",
      sliding(true));
  add("aten::avg_pool{}d(Tensor self, int[] kernel_size, int[] stride=[], int[] padding=0, bool "
      "ceil_mode=False, "
      "bool count_include_pad=True, int? divisor_override=None)",
      [=](const Call& call) { return averagePool(call, dimensions); });
  add("aten::adaptive_max_pool{}d(Tensor self, int[] output_size)", [=](const Call& call) {
    return maxPool(adaptivePool(call[0].tensor(), perDimension(call[1], dimensions, "output size", 0)), true);
  });
  add("aten::adaptive_avg_pool{}d(Tensor self, int[] output_size)",
      [=](const Call& call) { return adaptiveAveragePool(call, dimensions); });

  // PyTorch runs a 1-D pool as a 2-D one, so the rest have no 1-D form.
  if (dimensions == 1) return;
  ops.alias(fmt::format("aten::_adaptive_avg_pool{}d", dimensions),
            fmt::format("aten::adaptive_avg_pool{}d", dimensions));
  add("aten::max_pool{}d_with_indices_backward(Tensor grad_output, Tensor self, int[] kernel_size, int[] "
      "stride, "
      "int[] padding, int[] dilation, bool ceil_mode, Tensor indices)",
      [=](const Call& call) { return maxPoolGradient(call[0], call[1], call[7], dimensions); });
  add("aten::adaptive_max_pool{}d_backward(Tensor grad_output, Tensor self, Tensor indices)",
      [=](const Call& call) { return maxPoolGradient(call[0], call[1], call[2], dimensions); });
  add("aten::avg_pool{}d_backward(Tensor grad_output, Tensor self, int[] kernel_size, int[] stride, int[] "
      "padding, "
      "bool ceil_mode, bool count_include_pad, int? divisor_override)",
      [=](const Call& call) { return averagePoolGradient(call, dimensions); });
  add("aten::_adaptive_avg_pool{}d_backward(Tensor grad_output, Tensor self)",
      [=](const Call& call) { return adaptiveAveragePoolGradient(call, dimensions); });
}

}  // namespace

void registerPooling(Registrar& ops) {
  for (const int dimensions : {1, 2, 3}) registerPoolsOf(ops, dimensions);
}

}  // namespace frit
