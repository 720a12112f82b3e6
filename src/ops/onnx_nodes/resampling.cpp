// Ops that read an image between its pixels.
#include <cmath>

#include "ops/nn/filters.h"
#include "ops/onnx_nodes/array.h"

namespace frit::onnx_nodes {
namespace {

/// Resize's attributes, from the list in which the importer passes them.
struct Sampling {
  enum class Kind : uint8_t { Nearest, Linear, Cubic };
  enum class Mapping : uint8_t { HalfPixel, Symmetric, PyTorch, Corners, Asymmetric, Centres, Crop };
  /// Before opset 11, nearest rounds up where it shrinks and down where it grows.
  enum class Rounding : uint8_t { HalfDown, HalfUp, Floor, Ceil, Old };

  explicit Sampling(const Operand::List& given) {
    if (given.size() != 7) fail("expected 7 attributes of a filter, got {}", given.size());
    const std::string& mode = given[0].string();
    kind = static_cast<Kind>(
        choose("mode", mode == "bilinear" ? "linear" : mode, {"nearest", "linear", "cubic"}));
    mapping = static_cast<Mapping>(
        choose("coordinate_transformation_mode", given[1].string(),
               {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
    rounding =
        static_cast<Rounding>(choose("nearest_mode", given[2].string(),
                                     {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "old"}));
    sharpness = given[3].real();
    excludesOutside = given[4].boolean();
    antialiases = given[5].boolean();
    outside = given[6].real();
  }

  /// The weight of a pixel at this distance.
  Expr weight(const Expr& distance) const {
    const Expr d = apply(Op::Abs, distance);
    return kind == Kind::Linear ? maximum(1 - d, 0) : select(d < 2, cubicWeight(d, sharpness), 0);
  }

  Kind kind;
  Mapping mapping;
  Rounding rounding;
  double sharpness;
  bool excludesOutside;
  bool antialiases;
  double outside;
};

struct Stretch {
  int64_t axis;
  int64_t from;
  int64_t to;
  double scale;
  double start = 0;  ///< With `end`, the region that Mapping::Crop takes, as fractions of the axis.
  double end = 1;

  /// Where a pixel of the result lies in the input. ONNX Runtime works in float32, which decides ties.
  Expr source(const Index& pixel, Sampling::Mapping mapping) const {
    using enum Sampling::Mapping;
    const auto number = [](auto value) { return realParameter(static_cast<double>(value), DType::Float32); };
    const Expr at = cast(indexValue(pixel, positionType(to)), DType::Float32);
    const double last = static_cast<double>(from - 1);
    switch (mapping) {
      case Asymmetric: return at / number(scale);
      case Centres: return (at + 0.5) / number(scale);
      case Corners: return at * number(last) / number(std::max<int64_t>(to - 1, 1));
      case Crop:
        if (to == 1) return at + number((start + end) / 2 * last);
        return number(start * last) + at * number(end - start) * number(last) / number(to - 1);
      case Symmetric:
        return number((static_cast<double>(from) - static_cast<double>(to) / scale) / 2) +
               (at + 0.5) / number(scale) - 0.5;
      default: return mapping == PyTorch && to == 1 ? at : (at + 0.5) / number(scale) - 0.5;
    }
  }

  /// The pixel nearest to a whole number.
  Expr inside(const Expr& position) const {
    return cast(boundedPosition(position, 0, from - 1), DType::Int64);
  }
};

Array resizeNearest(const Array& x, const Shape& shape, const Stretch& stretch, const Sampling& filter) {
  using enum Sampling::Rounding;
  const Sampling::Rounding rounding = filter.rounding != Old ? filter.rounding
                                      : stretch.scale < 1    ? Ceil
                                                             : Floor;
  const int64_t times = stretch.to / stretch.from;
  const bool isCentred = filter.mapping <= Sampling::Mapping::PyTorch && rounding <= HalfUp;
  const bool repeats = stretch.scale == static_cast<double>(times) &&
                       (isCentred || (filter.mapping == Sampling::Mapping::Asymmetric && rounding == Floor));
  const Array sources = x.make({stretch.to}, [&](const Indices& at) {
    const Expr source = stretch.source(at[0], filter.mapping);
    const Expr moved = rounding == HalfDown ? source - 0.5 : rounding == HalfUp ? source + 0.5 : source;
    return stretch.inside(apply(rounding == HalfDown || rounding == Ceil ? Op::Ceil : Op::Floor, moved));
  });
  return x.make(shape, [&](Indices at) {
    Index& pixel = at[stretch.axis];
    pixel = repeats ? pixel / times : dataIndex(sources.load({pixel}), stretch.from);
    return x.load(std::move(at));
  });
}

Array resizeSmoothly(const Array& x, const Shape& shape, const Stretch& stretch, const Sampling& filter) {
  const double squeeze = filter.antialiases ? std::min(stretch.scale, 1.0) : 1;
  const double radius = std::ceil((filter.kind == Sampling::Kind::Linear ? 1 : 2) / squeeze);
  const auto taps = static_cast<int64_t>(std::min<double>(2 * radius, kMaxElements));
  const auto tapAt = [&](const Indices& at) {
    const Expr first =
        apply(Op::Floor, stretch.source(at[0], filter.mapping)) - realParameter(radius - 1, DType::Float32);
    return first + cast(indexValue(at[1], DType::Int32), DType::Float32);
  };
  const Array sources =
      x.make({stretch.to, taps}, [&](const Indices& at) { return stretch.inside(tapAt(at)); });
  Array weights = x.make({stretch.to, taps}, [&](const Indices& at) {
    const Expr tap = tapAt(at);
    const Expr weight =
        filter.weight((tap - stretch.source(at[0], filter.mapping)) * realParameter(squeeze, DType::Float32));
    const Expr isInside = equal(cast(tap, DType::Int64), stretch.inside(tap));
    return cast(filter.excludesOutside ? select(isInside, weight, 0) : weight, x.dtype());
  });
  if (filter.antialiases || filter.excludesOutside) weights = weights / weights("sum", Shape{1}, true);
  return x.with(reduce(shape, {taps}, Op::Add, x.dtype(), [&](Indices at, const Indices& tap) {
    const Indices entry{at[stretch.axis], tap[0]};
    at[stretch.axis] = dataIndex(sources.load(entry), stretch.from);
    return x.load(std::move(at)) * weights.load(entry);
  }));
}

std::vector<Stretch> stretchesOf(const Array& x, const std::vector<double>& scales, const Shape& sizes,
                                 Shape axes, const std::string& policy) {
  if (axes.empty()) axes = countFrom(0, x.rank());
  if ((sizes.empty() ? scales.size() : sizes.size()) != axes.size())
    fail("it needs a scale or a size for each of {} axes", axes.size());
  std::vector<Stretch> stretches;
  for (size_t k = 0; k < axes.size(); ++k) {
    const int64_t from = x.size(x.axis(axes[k]));
    const double scale = sizes.empty()      ? scales[k]
                         : from == sizes[k] ? 1
                                            : static_cast<float>(sizes[k]) / static_cast<float>(from);
    const double to =
        sizes.empty() ? static_cast<float>(from) * static_cast<float>(scale) : static_cast<double>(sizes[k]);
    if (!(to >= 0 && to <= kMaxElements && scale >= 0 && scale <= kMaxElements))
      fail("cannot resize an axis of {} by {}", from, scale);
    stretches.push_back({x.axis(axes[k]), from, static_cast<int64_t>(to), scale});
  }
  const size_t kept = choose("keep_aspect_ratio_policy", policy, {"stretch", "not_larger", "not_smaller"});
  if (sizes.empty() || kept == 0) return stretches;
  const auto [least, greatest] = std::ranges::minmax(stretches, {}, &Stretch::scale);
  for (Stretch& stretch : stretches) {
    stretch.scale = (kept == 1 ? least : greatest).scale;
    stretch.to =
        std::llround(std::min<double>(stretch.scale * static_cast<double>(stretch.from), 2.0 * kMaxElements));
  }
  return stretches;
}

/// ATen's linear resizing of an image, or null if it is not what is asked for.
Array resizeAsAten(const Array& x, const std::vector<Stretch>& stretches, const Sampling& filter) {
  using enum Sampling::Mapping;
  const bool isPlain = filter.kind == Sampling::Kind::Linear && !filter.antialiases && isFloating(x.dtype());
  const bool isMapped = filter.mapping == HalfPixel || filter.mapping == PyTorch || filter.mapping == Corners;
  if (!isPlain || !isMapped || x.rank() < 3 || x.rank() > 5 || x.numel() == 0) return {};
  Shape sizes(x.shape().begin() + 2, x.shape().end());
  Operand::List scales(sizes.size());
  for (const Stretch& stretch : stretches) {
    if (stretch.axis < 2 || stretch.to < 2 || stretch.to == stretch.from) return {};
    sizes[stretch.axis - 2] = stretch.to;
    scales[stretch.axis - 2] = stretch.scale;
  }
  const char* op =
      std::array{"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"}.at(x.rank() - 3);
  return x.with(x.apply(op, append(Operand::List{x, sizes, filter.mapping == Corners}, scales)).tensor());
}

Array resize(const Array& x, const Operand& region, const Operand& scales, const Shape& sizes,
             const Shape& axes, const std::string& policy, const Operand& attributes) {
  const Sampling filter(attributes.list());
  const bool crops = filter.mapping == Sampling::Mapping::Crop;
  const auto reals = [&](const Operand& operand) { return readAs<std::vector<double>>(x.call(), operand); };
  std::vector<Stretch> stretches = stretchesOf(x, reals(scales), sizes, axes, policy);
  const std::vector<double> bounds = reals(crops ? region : Operand());
  if (crops && bounds.size() != 2 * stretches.size()) fail("roi must have two numbers for each axis");
  for (size_t k = 0; crops && k < stretches.size(); ++k) {
    stretches[k].start = bounds[k];
    stretches[k].end = bounds[k + stretches.size()];
  }
  std::erase_if(stretches, [&](const Stretch& stretch) {
    return stretch.scale == 1 && stretch.start == 0 && stretch.end == 1;
  });
  if (Array result = resizeAsAten(x, stretches, filter)) return result;

  // The last axis is gathered pixel by pixel, so it goes while the image is at its smallest.
  const bool grows =
      std::ranges::all_of(stretches, [](const Stretch& stretch) { return stretch.scale >= 1; });
  std::ranges::sort(stretches, {},
                    [&](const Stretch& stretch) { return grows ? -stretch.axis : stretch.axis; });
  const bool isNearest = filter.kind == Sampling::Kind::Nearest;
  Array result = isNearest ? x : x.to(isFloating(x.dtype()) ? computeType(x.dtype()) : DType::Float32);
  for (const Stretch& stretch : stretches) {
    const Shape shape = withSize(result.shape(), stretch.axis, stretch.to);
    result = numel(shape) == 0 || stretch.from == 0
                 ? result("new_zeros", shape)
                 : (isNearest ? resizeNearest : resizeSmoothly)(result, shape, stretch, filter);
  }
  if (!isNearest && isInteger(x.dtype())) {
    result = result("round")("clamp", static_cast<double>(lowest(x.dtype()).integer()),
                             static_cast<double>(highest(x.dtype()).integer()));
  }
  result = result.to(x.dtype());
  if (!crops) return result;
  return x.make(result.shape(), [&](const Indices& at) {
    Expr value = result.load(at);
    for (const Stretch& stretch : stretches) {
      const Expr source = stretch.source(at[stretch.axis], filter.mapping);
      const Expr last = realParameter(static_cast<double>(stretch.from - 1), DType::Float32);
      value = select((source < 0) | (source > last), cast(filter.outside, x.dtype()), value);
    }
    return value;
  });
}

Array gridSample(const Array& x, const Array& grid, const std::string& mode, const std::string& padding,
                 bool corners) {
  const auto kind = static_cast<int64_t>(
      choose("mode", mode, {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic"}) % 3);
  const auto edge = static_cast<int64_t>(choose("padding_mode", padding, {"zeros", "border", "reflection"}));
  const DType wide = computeType(grid.dtype());
  return x.to(wide)("grid_sampler", grid.to(wide), kind, edge, corners).to(x.dtype());
}

Array affineGrid(const Array& theta, const Shape& image, bool corners) {
  return theta("affine_grid_generator", image, corners);
}

Array alignRegions(const Array& x, const Array& regions, const Array& images, const std::string& mode,
                   const std::string& mapping, int64_t height, int64_t width, int64_t samples, double scale) {
  choose("mode", mode, {"avg"});
  const bool aligned =
      choose("coordinate_transformation_mode", mapping, {"output_half_pixel", "half_pixel"}) == 1;
  const Array boxes = images.to(computeType(x.dtype()))("unsqueeze", 1).followedBy(regions.widened(), 1);
  return x.widened()("torchvision::roi_align", boxes, scale, height, width, samples, aligned).to(x.dtype());
}

}  // namespace

void defineResampling(Registrar& registrar) {
  define(registrar, "AffineGrid", affineGrid);
  define(registrar, "GridSample", gridSample);
  define(registrar, "Resize", resize);
  define(registrar, "RoiAlign", alignRegions);
}

}  // namespace frit::onnx_nodes
