// Resizing of signals, images and volumes, one dimension at a time, and its gradient.
#include "base/error.h"
#include "lower/values/movement.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/nn/filters.h"
#include "ops/nn/windows.h"
#include "ops/shape/indexing.h"

namespace frit {
namespace {

/// The dimensions before the resized ones: the batch and the channels.
constexpr size_t kFirstResized = 2;

struct ResizeOp {
  const char* name;
  size_t dimensions;
  Blend blend;
  bool antialias = false;

  bool takesCorners() const { return blend > Blend::NearestExact && blend < Blend::Area; }
};

/// A scale, if given, decides the step. It is not quite the ratio of the sizes, which were rounded.
std::vector<Resizing> resizingsOf(const ResizeOp& op, const Shape& input, const Operand& sizes,
                                  const Operand::List& scales, bool alignCorners) {
  const Shape from = takeLast(input, static_cast<int64_t>(op.dimensions));
  if (input.size() != kFirstResized + op.dimensions || numel(from) == 0)
    fail("expected a batch, channels and {} dimensions that are not empty, not {}", op.dimensions,
         str(input));
  if (scales.size() != op.dimensions) fail("expected {} scale factors, not {}", op.dimensions, scales.size());
  Shape scaled;
  for (size_t k = 0; k < op.dimensions && sizes.isNone(); ++k) {
    const double size = static_cast<double>(from[k]) * scales[k].real();
    scaled.push_back(convert(Scalar::ofReal(size), DType::Float64, DType::Int64).integer());
  }
  const Shape to = perDimension(sizes.isNone() ? scaled : sizes, op.dimensions, "output size", 1);
  std::vector<Resizing> axes;
  for (size_t k = 0; k < op.dimensions; ++k) {
    const double scale = scales[k].isNone() ? 0 : scales[k].real();
    double step = scale > 0 ? 1 / scale : static_cast<double>(from[k]) / static_cast<double>(to[k]);
    if (op.blend == Blend::Area && scale <= 0)
      step = 1 / (static_cast<double>(to[k]) / static_cast<double>(from[k]));
    if (alignCorners)
      step = to[k] > 1 ? static_cast<double>(from[k] - 1) / static_cast<double>(to[k] - 1) : 0;
    axes.push_back({from[k], to[k], step, op.blend, alignCorners, op.antialias});
  }
  if (op.blend == Blend::Area &&
      std::ranges::any_of(axes, [](const Resizing& axis) { return axis.step < 1; })) {
    for (Resizing& axis : axes) axis.blend = Blend::GrowingArea;
  }
  return axes;
}

StageRef copyNearest(const StageRef& input, const std::vector<Resizing>& axes) {
  Shape shape = {input.size(0), input.size(1)};
  for (const Resizing& axis : axes) shape.push_back(axis.output);
  return remap(input, shape, [&](Indices at) {
    for (size_t k = 0; k < axes.size(); ++k) {
      Index& along = at[kFirstResized + k];
      const int64_t repeats = axes[k].repeats();
      along = repeats > 0 ? along / repeats : makeFilter(axes[k], DType::Float32).source(0, along);
    }
    return at;
  });
}

/// Gives the dtype of the filter's weights.
StageRef filterAlong(const StageRef& input, size_t dim, const Filter& filter) {
  const DType wide = filter.weights.dtype();
  const Shape shape = withSize(input.shape(), dim, filter.positions.size(1));
  return reduce(shape, {filter.taps()}, Op::Add, wide, [&](Indices at, const Indices& tap) {
    const Expr weight = filter.weights.load({tap[0], at[dim]});
    at[dim] = filter.source(tap[0], at[dim]);
    return cast(input.load(std::move(at)), wide) * weight;
  });
}

/// The same sums, with all the weight of the taps that read one position on the first of them.
StageRef mergedWeights(const Filter& filter) {
  return reduce(filter.weights.shape(), {filter.taps()}, Op::Add, filter.weights.dtype(),
                [&](const Indices& at, const Indices& other) {
                  const Expr own = filter.positions.load(at);
                  const Expr isFirst = notEqual(filter.positions.loadOr(shifted(at, 0, -1), -1), own);
                  return select(isFirst & equal(filter.positions.load({other[0], at[1]}), own),
                                filter.weights.load({other[0], at[1]}), 0);
                });
}

/// Bytes are filtered in fixed point, with as many bits as keep each weight in an int16, and at most 22.
StageRef filterBytesAlong(const StageRef& input, size_t dim, const Resizing& axis) {
  constexpr int64_t kMaxFractionBits = 22;
  Filter filter = makeFilter(axis, DType::Float64);
  const StageRef exact = axis.antialias ? filter.weights : mergedWeights(filter);
  const StageRef greatest = reduce({}, exact.shape(), Op::Max, DType::Float64,
                                   [&](const Indices&, const Indices& at) { return exact.load(at); });
  const auto unit = [](const Expr& bits) { return cast(apply(Op::ShiftLeft, 1, bits), DType::Float64); };
  const StageRef bits =
      reduce({}, {kMaxFractionBits}, Op::Add, DType::Int32, [&](const Indices&, const Indices& bit) {
        return greatest.load({}) * unit(indexValue(bit[0] + 1, DType::Int32)) + 0.5 < INT16_MAX + 1;
      });
  filter.weights = mapElements(exact, [&](const Expr& weight) {
    return cast(weight * unit(bits.load({})) + apply(Op::CopySign, 0.5, weight), DType::Int32);
  });
  return mapElements(filterAlong(input, dim, filter), [&](const Expr& sum) {
    const Expr rounded =
        apply(Op::ShiftRight, sum + apply(Op::ShiftLeft, 1, bits.load({}) - 1), bits.load({}));
    return cast(minimum(maximum(rounded, 0), UINT8_MAX), DType::UInt8);
  });
}

StageRef resizeTensor(const StageRef& input, const std::vector<Resizing>& axes) {
  if (axes[0].blend <= Blend::NearestExact) return copyNearest(input, axes);
  const bool bytes = input.dtype() == DType::UInt8 && axes.size() == 2 && axes[0].blend < Blend::Area;
  const DType dtype = bytes ? input.dtype() : floatingTensor(input).dtype();
  // The last dimension takes gathers, so it is filtered while there are fewest rows. Bytes round after each
  // dimension, so they must follow PyTorch's order.
  const bool lastFirst = bytes || axes[0].output >= axes[0].input;
  StageRef result = copyOf(input);
  for (size_t turn = 0; turn < axes.size(); ++turn) {
    const size_t k = lastFirst ? axes.size() - 1 - turn : turn;
    if (bytes ? axes[k].input == axes[k].output : axes[k].repeats() == 1) continue;
    result = bytes ? filterBytesAlong(result, kFirstResized + k, axes[k])
                   : filterAlong(result, kFirstResized + k, makeFilter(axes[k], computeType(dtype)));
  }
  return castElements(result, dtype);
}

/// Hands each element of `gradient`, which has a compute type, back to the inputs that it was made from.
StageRef spreadAlong(const StageRef& gradient, size_t dim, const Resizing& axis) {
  const Shape shape = withSize(gradient.shape(), dim, axis.input);
  if (const int64_t repeats = axis.repeats(); repeats > 0) {
    return reduce(shape, {repeats}, Op::Add, gradient.dtype(), [&](Indices at, const Indices& copy) {
      at[dim] = at[dim] * repeats + copy[0];
      return gradient.load(std::move(at));
    });
  }
  const Filter filter = makeFilter(axis, gradient.dtype());
  const auto destination = [&](const Indices& at) {
    Indices position = dropLast(at, 1);
    position[dim] = filter.source(at.back(), at[dim]);
    return position;
  };
  const auto share = [&](const Indices& at) {
    const Expr value = gradient.load(dropLast(at, 1));
    return filter.weights ? value * filter.weights.load({at.back(), at[dim]}) : value;
  };
  return combineAt(filledWith(shape, constant(gradient.dtype(), {})),
                   append(gradient.shape(), {filter.taps()}), destination, share);
}

StageRef resizeGradient(const StageRef& gradient, const Shape& input, const std::vector<Resizing>& axes) {
  Shape shape = {input[0], input[1]};
  for (const Resizing& axis : axes) shape.push_back(axis.output);
  requireShape(gradient, shape, "the gradient");
  StageRef result = castElements(gradient, computeType(gradient.dtype()));
  for (size_t k = 0; k < axes.size(); ++k) result = spreadAlong(result, kFirstResized + k, axes[k]);
  return castElements(result, gradient.dtype());
}

void registerResizeOp(Registrar& ops, const ResizeOp& op) {
  const char* const align = op.takesCorners() ? ", bool align_corners" : "";
  std::string scales;
  for (const char* axis : takeLast(std::vector{"d", "h", "w"}, static_cast<int64_t>(op.dimensions)))
    scales += fmt::format(", float? scales_{}=None", axis);
  const auto lastScales = [=](const Call& call) {
    return takeLast(call.operands(), static_cast<int64_t>(op.dimensions));
  };

  ops.add(fmt::format("aten::{}(Tensor self, int[] output_size{}{})", op.name, align, scales),
          OpClass::Window, [=](const Call& call) {
            const StageRef input = call[0].tensor();
            return resizeTensor(input, resizingsOf(op, input.shape(), call[1], lastScales(call),
                                                   op.takesCorners() && call[2].boolean()));
          });
  ops.add(fmt::format("aten::{}(Tensor input, int[]? output_size{}, float[]? scale_factors)", op.name, align),
          OpClass::Window, [=](const Call& call) {
            const StageRef input = call[0].tensor();
            const Operand& factors = call.operands().back();
            if (call[1].isNone() == factors.isNone())
              fail("exactly one of output_size and scale_factors must be given");
            const Operand::List given = factors.isNone() ? Operand::List(op.dimensions) : factors.list();
            return resizeTensor(input, resizingsOf(op, input.shape(), call[1], given,
                                                   op.takesCorners() && call[2].boolean()));
          });
  if (op.blend == Blend::Area) return;  // PyTorch has no gradient for it.
  ops.add(fmt::format("aten::{}_backward(Tensor grad_output, int[] output_size, int[] input_size{}{})",
                      op.name, align, scales),
          OpClass::Window, [=](const Call& call) {
            const Shape input = call[2].integers();
            return resizeGradient(
                floatingTensor(call[0]), input,
                resizingsOf(op, input, call[1], lastScales(call), op.takesCorners() && call[3].boolean()));
          });
}

}  // namespace

void registerUpsampling(Registrar& ops) {
  using enum Blend;
  for (const ResizeOp& op : std::initializer_list<ResizeOp>{
           {"upsample_nearest1d", 1, Nearest},
           {"upsample_nearest2d", 2, Nearest},
           {"upsample_nearest3d", 3, Nearest},
           {"_upsample_nearest_exact1d", 1, NearestExact},
           {"_upsample_nearest_exact2d", 2, NearestExact},
           {"_upsample_nearest_exact3d", 3, NearestExact},
           {"upsample_linear1d", 1, Linear},
           {"upsample_bilinear2d", 2, Linear},
           {"upsample_trilinear3d", 3, Linear},
           {"upsample_bicubic2d", 2, Cubic},
           {"_upsample_bilinear2d_aa", 2, Linear, true},
           {"_upsample_bicubic2d_aa", 2, Cubic, true},
           {"_upsample_lanczos2d_aa", 2, Lanczos, true},
           {"_upsample_inter_area2d", 2, Area},
       }) {
    registerResizeOp(ops, op);
  }
}

}  // namespace frit
