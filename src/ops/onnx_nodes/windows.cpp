// Convolutions and pools. ONNX may pad the two ends of an axis differently.
#include "ops/nn/windows.h"

#include "ops/nn/filters.h"
#include "ops/onnx_nodes/array.h"

namespace frit::onnx_nodes {
namespace {

/// The attributes that ops on windows share, from the list in which the importer passes them.
struct Sliding {
  /// `taps` stands in for a kernel_shape that is left out.
  Sliding(const Array& x, const Operand& attributes, Shape taps = {})
      : extents(x.shape().begin() + std::min<int64_t>(x.rank(), 2), x.shape().end()) {
    x.requireRank(3, kMaxRank);
    const Operand::List& given = attributes.list();
    if (given.size() != 6) fail("expected 6 attributes of a window, got {}", given.size());
    const auto orElse = [&](size_t k, const Operand& otherwise) {
      return given[k].isNone() || given[k].integers().empty() ? otherwise : given[k];
    };
    const size_t count = extents.size();
    padding = static_cast<Padding>(
        choose("auto_pad", given[0].string(), {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""}) % 4);
    if (taps.empty()) taps = orElse(1, Shape()).integers();
    if (taps.size() != count) fail("the kernel {} does not suit the input {}", str(taps), str(x.shape()));
    windows = makeWindows(taps, orElse(2, 1), 0, orElse(3, 1));
    const Shape pads = perDimension(padding == Padding::Given ? orElse(4, 0) : 0, 2 * count, "pads", 0);
    after.assign(pads.begin() + std::ssize(extents), pads.end());
    for (size_t dim = 0; dim < count; ++dim) windows[dim].padding = pads[dim];
    roundsUp = given[5].boolean();
  }

  bool isSame() const { return padding == Padding::Upper || padding == Padding::Lower; }
  void sharePadding(size_t dim, int64_t total, bool moreAfter) {
    windows[dim].padding = moreAfter ? floorDivide(total, 2) : total - floorDivide(total, 2);
    after[dim] = total - windows[dim].padding;
  }

  /// Settles the padding for windows that slide over the input, and gives how many fit along each axis.
  Shape slide() {
    Shape sizes;
    for (size_t dim = 0; dim < windows.size(); ++dim) {
      const Window& window = windows[dim];
      if (isSame()) {
        const int64_t reach = (ceilDivide(extents[dim], window.stride) - 1) * window.stride + window.span();
        sharePadding(dim, std::max<int64_t>(reach - extents[dim], 0), padding == Padding::Upper);
      }
      if (sizes.emplace_back(window.count(extents[dim], after[dim], roundsUp)) < 1)
        fail("the kernel {} is larger than the padded input {}", str(each(&Window::size)), str(extents));
    }
    return sizes;
  }

  Shape each(int64_t Window::*member) const {
    Shape values;
    for (const Window& window : windows) values.push_back(window.*member);
    return values;
  }

  /// The position in the input of a tap of the window at `at`.
  Indices source(Indices at, const Indices& tap) const {
    for (size_t dim = 0; dim < windows.size(); ++dim)
      at[dim + 2] = windows[dim].source(at[dim + 2], tap[dim]);
    return at;
  }

  enum class Padding : uint8_t { Given, Valid, Upper, Lower } padding;
  Shape extents;
  std::vector<Window> windows;
  Shape after;  ///< The padding after the last element.
  bool roundsUp;
};

Shape spatialSizes(const Array& weight) {
  weight.requireRank(3, kMaxRank);
  return {weight.shape().begin() + 2, weight.shape().end()};
}

Array convolve(Array x, const Array& weight, const MaybeArray& bias, const Operand& attributes,
               int64_t groups) {
  Sliding sliding(x, attributes, spatialSizes(weight));
  const Shape sizes = sliding.slide();
  // ATen pads both ends alike. Where that would give another size, the excess is a pad of its own.
  Shape excess;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    Window& window = sliding.windows[dim];
    const int64_t before = window.padding;
    const bool suits = window.count(sliding.extents[dim], before) == sizes[dim];
    if (!suits) window.padding = std::min(before, sliding.after[dim]);
    excess.insert(excess.end(), {before - window.padding, suits ? 0 : sliding.after[dim] - window.padding});
  }
  if (std::ranges::max(excess) > 0) x = x("constant_pad_nd", excess);
  return x("convolution", weight, bias, sliding.each(&Window::stride), sliding.each(&Window::padding),
           sliding.each(&Window::dilation), false, 0, groups);
}

Array convolveTransposed(const Array& x, const Array& weight, const MaybeArray& bias,
                         const Operand& attributes, int64_t groups, const Shape& outputPadding,
                         const Shape& wanted) {
  Sliding sliding(x, attributes, spatialSizes(weight));
  const size_t count = sliding.windows.size();
  const Shape extra =
      perDimension(outputPadding.empty() ? Shape{0} : outputPadding, count, "output_padding", 0);
  if (!wanted.empty() && wanted.size() < count) fail("output_shape {} is too short", str(wanted));
  Shape margins;  // as aten::constant_pad_nd takes them
  Shape growth(count);
  bool suits = true;
  for (size_t dim = count; dim-- > 0;) {
    const Window& window = sliding.windows[dim];
    const int64_t stretched = numel({sliding.extents[dim], window.stride});
    const int64_t whole = stretched - window.stride + window.span() + extra[dim];
    if (!wanted.empty() || sliding.isSame()) {
      const int64_t total = whole - (wanted.empty() ? stretched : wanted[wanted.size() - count + dim]);
      sliding.sharePadding(dim, std::max<int64_t>(total, 0), sliding.padding == Sliding::Padding::Upper);
      sliding.after[dim] += std::min<int64_t>(total, 0);
    }
    margins.insert(margins.end(), {-window.padding, extra[dim] - sliding.after[dim]});
    growth[dim] = extra[dim] + window.padding - sliding.after[dim];
    suits = suits && growth[dim] >= 0 && growth[dim] < window.stride;
  }
  const auto convolved = [&](const MaybeArray& addend, const Shape& padding, const Shape& more) {
    return x("convolution", weight, addend, sliding.each(&Window::stride), padding,
             sliding.each(&Window::dilation), true, more, groups);
  };
  if (suits) return convolved(bias, sliding.each(&Window::padding), growth);
  const Array result = convolved({}, {0}, {0})("constant_pad_nd", margins);
  return bias ? result + bias.reshape(along(x.rank(), 1, result.size(1))) : result;
}

/// Each tap is moved by an offset of its own, and read between the four pixels around it.
Array convolveDeformed(const Array& x, const Array& weight, const Array& offsets, const MaybeArray& bias,
                       const MaybeArray& mask, const Operand& attributes, int64_t groups,
                       int64_t offsetGroups) {
  x.requireRank(4);
  const Shape taps = spatialSizes(weight);
  Sliding sliding(x, attributes, taps);
  const Shape sizes = sliding.slide();
  const Array planes = x("unflatten", 1, Shape{offsetGroups, -1});
  const Shape leading{x.size(0), offsetGroups, taps[0], taps[1]};
  const Array moves = offsets.reshape(append(append(leading, {2}), sizes)).widened();
  const DType wide = moves.dtype();
  const Shape shape{x.size(0), offsetGroups, planes.size(2), taps[0], taps[1], sizes[0], sizes[1]};
  const Array columns = x.make(shape, [&](const Indices& at) {
    std::array<Expr, 2> position;
    for (const int dim : {0, 1}) {
      const Expr start = indexValue(sliding.windows[dim].source(at[5 + dim], at[3 + dim]), wide);
      position.at(dim) = start + moves.load({at[0], at[1], at[3], at[4], dim, at[5], at[6]});
    }
    Expr total = cast(0, wide);
    for (int corner = 0; corner < 4; ++corner) {
      Indices source{at[0], at[1], at[2]};
      Expr share = cast(1, wide);
      for (const int dim : {0, 1}) {
        const Expr pixel = apply(Op::Floor, position.at(dim)) + (corner >> dim & 1);
        const Expr inside = boundedPosition(pixel, 0, sliding.extents[dim] - 1);
        source.push_back(dataIndex(inside, sliding.extents[dim]));
        share =
            share * select(equal(cast(inside, wide), pixel), 1 - apply(Op::Abs, position.at(dim) - pixel), 0);
      }
      total = total + share * cast(planes.load(source), wide);
    }
    if (mask)
      total =
          total *
          cast(mask.reshape(append(leading, sizes)).load({at[0], at[1], at[3], at[4], at[5], at[6]}), wide);
    return cast(total, x.dtype());
  });
  if (x.numel() == 0) fail("the input {} is empty", str(x.shape()));
  return columns("flatten", 1, 4)("conv2d", weight("flatten", 1).reshape({weight.size(0), -1, 1, 1}), bias, 1,
                                  0, 1, groups);
}

Operand::List convolveCausally(const Array& x, const Array& weight, const MaybeArray& bias,
                               const MaybeArray& past, int64_t dilation, const std::string& activation) {
  x.requireRank(3);
  weight.requireRank(3);
  const int64_t history = numel({weight.size(2) - 1, dilation});
  const Array joined = past ? past.followedBy(x, 2) : x("constant_pad_nd", Shape{history, 0});
  const bool activates = choose("activation", activation, {"none", "silu", "swish"}) > 0;
  const Array state = joined.slice(2, x.size(2), x.size(2) + history);
  if (x.numel() == 0) return {x, state};
  const Array result = joined.widened()("conv1d", weight.widened(), bias ? bias.widened() : Array(), 1, 0,
                                        dilation, x.size(1));
  return {(activates ? result("silu") : result).to(x.dtype()), state};
}

/// Combines each window, in the compute type. Padding does not change the result.
Array pool(const Array& x, Sliding& sliding, Op combine) {
  const Shape shape = append(Shape{x.size(0), x.size(1)}, sliding.slide());
  const Expr padding = constant(x.dtype(), combine == Op::Max ? lowest(x.dtype()) : Scalar());
  const auto element = [&](const Indices& at, const Indices& tap) {
    return x.loadOr(sliding.source(at, tap), padding);
  };
  return x.with(asWindow(reduce(shape, sliding.each(&Window::size), combine, computeType(x.dtype()), element,
                                kMaxUnrolledTaps)));
}

Operand::List maxPool(const Array& x, const Operand& attributes, bool columnMajor, int64_t results) {
  Sliding sliding(x, attributes);
  const Array maxima = pool(x, sliding, Op::Max).to(x.dtype());
  if (results < 2) return {maxima};
  // The first of the positions that hold the maximum.
  const Expr nowhere = constant(DType::Int64, highest(DType::Int64));
  const Shape strides = contiguousStrides(x.shape());
  const Array offsets =
      x.make(x.shape(), [&](const Indices& at) { return indexValue(linearize(at, strides)); });
  const auto candidate = [&](const Indices& at, const Indices& tap) {
    const Indices source = sliding.source(at, tap);
    return select(x.loadOr(source, 0) < maxima.load(at), nowhere, offsets.loadOr(source, nowhere));
  };
  const Array first = x.with(reduce(maxima.shape(), sliding.each(&Window::size), Op::Min, DType::Int64,
                                    candidate, kMaxUnrolledTaps));
  if (!columnMajor) return {maxima, first};
  return {maxima, mapElements(first, [&](const Expr& offset) {
            Expr total = offset - apply(Op::Rem, offset, integerParameter(strides[1]));
            for (int64_t dim = 2, stride = 1; dim < x.rank(); stride *= x.size(dim++)) {
              const Expr position =
                  apply(Op::Rem, offset / integerParameter(strides[dim]), integerParameter(x.size(dim)));
              total = total + position * integerParameter(stride);
            }
            return total;
          })};
}

Array averagePool(const Array& x, const Operand& attributes, bool countsPadding) {
  Sliding sliding(x, attributes);
  const Array sums = pool(x, sliding, Op::Add);
  // What rounding up adds past the padding never counts.
  const Array divisors = x.make({sums.shape().begin() + 2, sums.shape().end()}, [&](const Indices& at) {
    Expr taps = integerParameter(1);
    for (size_t dim = 0; dim < at.size(); ++dim) {
      const Window& window = sliding.windows[dim];
      const Index start = window.source(at[dim], 0) + (countsPadding ? window.padding : 0);
      const int64_t end = sliding.extents[dim] + (countsPadding ? window.padding + sliding.after[dim] : 0);
      const Expr size = integerParameter(window.size);
      if (start.range().low >= 0 && start.range().high + window.span() <= end) {
        taps = taps * size;
        continue;
      }
      const auto tapsBefore = [&](int64_t position) {
        return minimum(maximum(indexValue((position + window.dilation - 1 - start) / window.dilation), 0),
                       size);
      };
      taps = taps * (tapsBefore(end) - tapsBefore(0));
    }
    return cast(taps, sums.dtype());
  });
  return (sums / divisors).to(x.dtype());
}

Array lpPool(const Array& x, const Operand& attributes, double order) {
  Sliding sliding(x, attributes);
  return pool(x.widened()("abs")("pow", order), sliding, Op::Add)("pow", 1 / order).to(x.dtype());
}

Array maxUnpool(const Array& x, const Array& offsets, const Shape& wanted, const Operand& attributes) {
  const Sliding sliding(x, attributes);
  Shape shape{x.size(0), x.size(1)};
  for (size_t dim = 0; dim < sliding.windows.size(); ++dim) {
    const Window& window = sliding.windows[dim];
    shape.push_back(numel({sliding.extents[dim], window.stride}) - window.stride + window.size -
                    window.padding - sliding.after[dim]);
  }
  if (!wanted.empty()) shape = wanted;
  return x("new_zeros", numel(shape))("scatter", 0, offsets("flatten"), x("flatten")).reshape(shape);
}

Array columnsToImage(const Array& columns, const Shape& image, const Shape& block,
                     const Operand& attributes) {
  const Sliding sliding(columns("new_zeros", append(Shape{1, 1}, image)), attributes, block);
  Shape padded = image;
  Shape margins;
  for (size_t dim = image.size(); dim-- > 0;) {
    padded[dim] += sliding.windows[dim].padding + sliding.after[dim];
    margins.insert(margins.end(), {-sliding.windows[dim].padding, -sliding.after[dim]});
  }
  return columns("col2im", padded, block, sliding.each(&Window::dilation), 0, sliding.each(&Window::stride))(
      "constant_pad_nd", margins);
}

}  // namespace

void defineWindows(Registrar& registrar) {
  define(registrar, "AveragePool", averagePool);
  define(registrar, "CausalConv", convolveCausally);
  define(registrar, "Col2Im", columnsToImage);
  define(registrar, "Conv", convolve);
  define(registrar, "ConvTranspose", convolveTransposed);
  define(registrar, "DeformConv", convolveDeformed);
  define(registrar, "LpPool", lpPool);
  define(registrar, "MaxPool", maxPool);
  define(registrar, "MaxUnpool", maxUnpool);
}

}  // namespace frit::onnx_nodes
