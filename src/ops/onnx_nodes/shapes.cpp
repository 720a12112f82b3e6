// Ops that read, make or rearrange shapes.
#include <cmath>

#include "ops/onnx_nodes/array.h"
#include "ops/shape/views.h"

namespace frit::onnx_nodes {
namespace {

/// An input, once it is found to have the model's type. A size of -1 may be any.
Array expect(const Array& input, DType dtype, const std::optional<Shape>& sizes,
             const std::string& declared) {
  const auto fits = [](int64_t wanted, int64_t given) { return wanted < 0 || wanted == given; };
  if (input.dtype() != dtype || (sizes && !std::ranges::equal(*sizes, input.shape(), fits))) {
    fail("the model takes {}{}, but got {}{}", name(dtype), declared, name(input.dtype()),
         str(input.shape()));
  }
  return input;
}

/// A value that follows from sizes, as one parameter if it is one number.
Operand settle(const Operand& value) {
  if (!value.isTensor() || value.tensor().numel() != 1) return value;
  const StageRef tensor = value.tensor();
  const std::optional<std::vector<Scalar>> known = knownElements(tensor);
  return known ? knownStage(tensor.shape(), tensor.dtype(), *known) : tensor;
}

StageRef shapeOf(const Array& x, int64_t start, const Operand& end) {
  const Slice slice = resolveSlice(x.rank(), start, end, 1);
  std::vector<Scalar> sizes(slice.count);
  for (int64_t k = 0; k < slice.count; ++k) sizes[k] = Scalar::ofInteger(x.size(slice.start + k));
  return knownStage({slice.count}, DType::Int64, sizes);
}

Array reshape(const Array& x, Shape sizes, bool allowZero) {
  for (int64_t dim = 0; !allowZero && dim < std::ssize(sizes); ++dim) {
    if (sizes[dim] == 0) sizes[dim] = x.size(x.axis(dim));
  }
  return x.reshape(sizes);
}

Array flatten(const Array& x, int64_t axis) {
  const auto middle = x.shape().begin() + (axis == x.rank() ? axis : x.axis(axis));
  return x.reshape({numel({x.shape().begin(), middle}), numel({middle, x.shape().end()})});
}

Array squeeze(const Array& x, const Shape& axes) {
  for (const int64_t axis : axes) {
    if (x.size(x.axis(axis)) != 1) fail("cannot squeeze axis {} of shape {}", axis, str(x.shape()));
  }
  return axes.empty() ? x("squeeze") : x("squeeze", axes);
}

Array unsqueeze(Array x, Shape axes) {
  numel(Shape(x.rank() + axes.size(), 1));  // checks the rank
  axes = distinctDims(axes, x.rank() + std::ssize(axes));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) x = x.with(unsqueezeView(x, axis));
  return x;
}

Array transpose(const Array& x, const Shape& order) {
  return order.empty() ? x("numpy_T") : x.permute(order);
}

Array expand(const Array& x, const Shape& sizes) {
  numel(sizes);
  return x("expand", broadcastShapes(x.shape(), sizes));
}

Array tile(const Array& x, const Shape& repeats) {
  x.requireRank(std::ssize(repeats));
  return x("repeat", repeats);
}

Operand split(const Array& x, Shape sizes, int64_t axis, int64_t count) {
  int64_t left = x.size(x.axis(axis));
  const int64_t each = ceilDivide(left, std::max<int64_t>(count, 1));
  for (const bool even = sizes.empty(); even && std::ssize(sizes) < count; left -= sizes.back()) {
    sizes.push_back(std::min(each, left));
  }
  if (std::ssize(sizes) != count) fail("it has {} results, but splits into {}", count, str(sizes));
  return x.apply("split", {x, sizes, axis});
}

Array slice(const Array& x, const Shape& starts, const Shape& ends, Shape axes, Shape steps) {
  if (axes.empty()) axes = countFrom(0, std::ssize(starts));
  if (steps.empty()) steps.resize(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail("starts {}, ends {}, axes {} and steps {} differ in length", str(starts), str(ends), str(axes),
         str(steps));
  }
  for (int64_t& axis : axes) axis = x.axis(axis);
  distinctDims(axes, x.rank());
  Shape shape = x.shape();
  std::vector<Slice> slices(x.rank());
  for (size_t k = 0; k < axes.size(); ++k) {
    const int64_t size = x.size(axes[k]);
    const int64_t step = std::clamp(steps[k], -size - 1, size + 1);
    if (step == 0) fail("a step cannot be 0");
    const int64_t back = step < 0 ? 1 : 0;
    const int64_t start =
        std::min(std::max<int64_t>(starts[k] < 0 ? starts[k] + size : starts[k], 0), size - back);
    const int64_t end = std::clamp(ends[k] < 0 ? ends[k] + size : ends[k], -back, size - back);
    shape[axes[k]] = std::max<int64_t>(ceilDivide(end - start, step), 0);
    slices[axes[k]] = {std::max<int64_t>(start, 0), shape[axes[k]], step};
  }
  if (shape == x.shape() && std::ranges::all_of(steps, [](int64_t step) { return step > 0; })) return x;
  return x.with(remap(x, shape, [&](Indices at) {
    for (const int64_t axis : axes) at[axis] = at[axis] * slices[axis].step + slices[axis].start;
    return at;
  }));
}

/// One axis, with any amount of padding from its edges.
Array padFromEdges(const Array& x, int64_t axis, int64_t before, int64_t after, const std::string& mode) {
  const int64_t size = x.size(axis);
  if (size == 0) fail("cannot pad an empty axis in the mode '{}'", mode);
  const int64_t period = mode == "wrap" ? size : std::max<int64_t>(2 * (size - 1), 1);
  const Array sources = x.make({before + size + after}, [&](const Indices& at) {
    const Expr last = integerParameter(size - 1);
    if (mode == "edge") return minimum(maximum(indexValue(at[0] - before), 0), last);
    const Expr phase = indexValue((at[0] + (roundUp(before, period) - before)) % period);
    return mode == "wrap" ? phase : last - apply(Op::Abs, last - phase);
  });
  return x("index_select", axis, sources);
}

Array pad(Array x, const Shape& pads, const MaybeArray& value, Shape axes, const std::string& mode) {
  const size_t modeNumber = choose("mode", mode, {"constant", "reflect", "edge", "wrap"});
  axes = axes.empty() ? countFrom(0, x.rank()) : distinctDims(axes, x.rank());
  if (pads.size() != 2 * axes.size()) fail("pads {} must be two for each of {} axes", str(pads), axes.size());
  Shape before(x.rank());
  Shape after(x.rank());
  Shape shape = x.shape();
  for (size_t k = 0; k < axes.size(); ++k) {
    const int64_t axis = x.axis(axes[k]);
    shape[axis] += (before[axis] = pads[k]) + (after[axis] = pads[k + axes.size()]);
  }
  if (std::ranges::count(pads, 0) == std::ssize(pads)) return x;
  if (modeNumber == 0) {
    return x.make(shape, [&](Indices at) {
      for (int64_t axis = 0; axis < x.rank(); ++axis) at[axis].add(-before[axis]);
      return x.loadOr(std::move(at), value && value.numel() > 0 ? value.only() : 0);
    });
  }
  numel(shape);
  // ATen's padding is faster, but takes only images, and less than their size.
  Shape amounts;
  bool isImage = x.rank() >= 3 && x.rank() <= 5 && x.numel() > 0;
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    if (axis >= 2) amounts.insert(amounts.end(), {before[axis], after[axis]});
    isImage = isImage && std::min(before[axis], after[axis]) >= 0 &&
              std::max(before[axis], after[axis]) < (axis >= 2 ? x.size(axis) : 1);
  }
  if (isImage) return x("pad", amounts, std::array{"", "reflect", "replicate", "circular"}.at(modeNumber));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    x = x.slice(axis, std::max<int64_t>(-before[axis], 0), x.size(axis) + std::min<int64_t>(after[axis], 0));
    x = padFromEdges(x, axis, std::max<int64_t>(before[axis], 0), std::max<int64_t>(after[axis], 0), mode);
  }
  return x;
}

Array centerCropPad(const Array& x, const Shape& sizes, Shape axes) {
  if (axes.empty()) axes = countFrom(0, x.rank());
  if (sizes.size() != axes.size()) fail("the shape {} does not suit the axes {}", str(sizes), str(axes));
  Shape pads(2 * axes.size());
  for (size_t k = 0; k < axes.size(); ++k) {
    const int64_t growth = sizes[k] - x.size(x.axis(axes[k]));
    pads[k] = growth / 2;
    pads[k + axes.size()] = growth - pads[k];
  }
  return pad(x, pads, {}, axes, "constant");
}

Array fill(const Shape& shape, const Array& value) {
  const bool isLiteral = value->kind == Stage::Kind::Compute && value->body->op == Op::Constant;
  return value.make(shape, [&](const Indices&) { return isLiteral ? value->body : value.only(); });
}

Array range(const Array& start, const Array& limit, const Array& delta) {
  const DType dtype = start.dtype();
  std::array<long double, 3> given{};
  for (size_t k = 0; k < given.size(); ++k) {
    const Array& bound = k == 0 ? start : k == 1 ? limit : delta;
    bound.only();
    const Scalar value = start.call().lowering().valuesOf(bound)[0];
    given.at(k) = isFloating(bound.dtype()) ? value.real() : static_cast<long double>(value.integer());
  }
  const long double exact = (given[1] - given[0]) / given[2];
  const long double count = std::ceil(isFloating(dtype) ? static_cast<double>(exact) : exact);
  if (given[2] == 0 || !(count <= kMaxElements))
    fail("cannot count from {} to {} in steps of {}", given[0], given[1], given[2]);
  const int64_t length = count > 0 ? static_cast<int64_t>(count) : 0;
  // Where every value fits, int32 makes the faster kernel.
  const bool isSmall = std::max({std::abs(given[0]), std::abs(given[1]), std::abs(given[2])}) < 1 << 30;
  const DType counter = isInteger(dtype) && isSmall ? DType::Int32 : computeType(dtype);
  const auto passed = [&](long double value) {
    return isFloating(counter)
               ? realParameter(static_cast<double>(value), counter)
               : integerParameter(static_cast<int64_t>(std::clamp<long double>(value, INT64_MIN, INT64_MAX)),
                                  counter);
  };
  return start.make({length}, [&](const Indices& at) {
    return cast(passed(given[0]) + passed(given[2]) * indexValue(at[0], counter), dtype);
  });
}

Array eyeLike(const Array& like, int64_t diagonal, std::optional<DType> dtype) {
  like.requireRank(2);
  return like.make(like.shape(), [&](const Indices& at) {
    return cast(equal(indexValue(at[1] - at[0]), integerParameter(diagonal)), dtype.value_or(like.dtype()));
  });
}

Array triangle(const Array& x, const MaybeArray& diagonal, bool upper) {
  x.requireRank(2, kMaxRank);
  return x.make(x.shape(), [&](const Indices& at) {
    const Expr offset = indexValue(at.back() - at.end()[-2]);
    const Expr edge = cast(diagonal ? diagonal.only() : 0, DType::Int64);
    return select(upper ? offset >= edge : offset <= edge, x.load(at), 0);
  });
}

Array depthToSpace(const Array& x, int64_t block, const std::string& mode) {
  x.requireRank(4);
  const int64_t channels = x.size(1) / std::max<int64_t>(numel({block, block}), 1);
  const Array blocks =
      choose("mode", mode, {"DCR", "CRD"}) == 0
          ? x.reshape({x.size(0), block, block, channels, x.size(2), x.size(3)}).permute({0, 3, 4, 1, 5, 2})
          : x.reshape({x.size(0), channels, block, block, x.size(2), x.size(3)}).permute({0, 1, 4, 2, 5, 3});
  return blocks("flatten", 4, 5)("flatten", 2, 3);
}

Array spaceToDepth(const Array& x, int64_t block, const std::string& mode) {
  x.requireRank(4);
  const Array blocks = x("unflatten", 3, Shape{-1, block})("unflatten", 2, Shape{-1, block});
  const bool depthFirst = choose("mode", mode, {"DCR", "CRD"}) == 0;
  return blocks.permute(depthFirst ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4})("flatten", 1, 3);
}

}  // namespace

void defineShapes(Registrar& registrar) {
  define(registrar, "CenterCropPad", centerCropPad);
  define(registrar, "DepthToSpace", depthToSpace);
  define(registrar, "Expand", expand);
  define(registrar, "Expect", expect);
  define(registrar, "EyeLike", eyeLike);
  define(registrar, "Fill", fill);
  define(registrar, "Flatten", flatten);
  define(registrar, "Pad", pad);
  define(registrar, "Range", range);
  define(registrar, "Reshape", reshape);
  define(registrar, "Settle", settle);
  define(registrar, "Shape", shapeOf);
  define(registrar, "Slice", slice);
  define(registrar, "SpaceToDepth", spaceToDepth);
  define(registrar, "Split", split);
  define(registrar, "Squeeze", squeeze);
  define(registrar, "Tile", tile);
  define(registrar, "Transpose", transpose);
  define(registrar, "Trilu", triangle);
  define(registrar, "Unsqueeze", unsqueeze);
}

}  // namespace frit::onnx_nodes
