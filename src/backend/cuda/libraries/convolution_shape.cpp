// Normalising has forgotten which axis is which. So this tries each assignment of roles to axes, and accepts
// one only if it predicts every stride, offset and guard of the kernel.
#include "backend/cuda/libraries/convolution_shape.h"

#include <algorithm>
#include <span>

namespace frit::cuda {
namespace {

using Four = ConvolutionShape::Four;

/// An axis for each role, or -1.
struct Roles {
  int group = -1;
  int member = -1;                         ///< The output channel within its group.
  std::array<int, 3> outputs{-1, -1, -1};  ///< The batch, the height and the width.
  std::array<int, 3> taps{-1, -1, -1};     ///< The input channel, the height and the width.
};

Four packedStrides(const Four& sizes, bool channelsLast) {
  const auto [batch, channels, height, width] = sizes;
  if (channelsLast) return {height * width * channels, 1, width * channels, channels};
  return {channels * height * width, height * width, width, 1};
}

class ConvolutionMatcher {
 public:
  explicit ConvolutionMatcher(const Product& product)
      : product_(product), image_(product.factors[0].form), filter_(product.factors[1].form) {}

  std::optional<ConvolutionShape> match(const Shape& imageShape) {
    if (imageShape.size() < 3 || !product_.factors[1].guards.empty() || !sortAxes()) return std::nullopt;
    const int64_t height = imageShape.size() > 3 ? imageShape.end()[-2] : 1;
    std::ranges::sort(roles_.outputs);
    std::ranges::sort(roles_.taps);
    do {
      do {
        const Four sizes{extent(roles_.outputs[0]), extent(roles_.group) * extent(roles_.taps[0]), height,
                         imageShape.back()};
        if (numel({sizes.begin(), sizes.end()}) != numel(imageShape)) continue;
        if (fits(sizes, false) || fits(sizes, true)) return shape_;
      } while (std::ranges::next_permutation(roles_.taps).found);
    } while (std::ranges::next_permutation(roles_.outputs).found);
    return std::nullopt;
  }

 private:
  int64_t extent(int axis) const { return axis < 0 ? 1 : product_.extents[axis]; }
  static bool moves(const Form& form, int axis, int64_t stride) {
    return axis < 0 || form.strides[axis] == stride;
  }

  /// Gives each axis some role of the right kind.
  bool sortAxes() {
    const auto take = [](std::span<int> roles, int axis) {
      const auto free = std::ranges::find(roles, -1);
      if (free != roles.end()) *free = axis;
      return free != roles.end();
    };
    for (int axis = 0; axis < std::ssize(product_.extents); ++axis) {
      std::span<int> roles(image_.strides[axis] == 0 ? &roles_.member : &roles_.group, 1);
      if (filter_.strides[axis] == 0) roles = roles_.outputs;
      if (axis >= static_cast<int>(product_.epilogue.parallelAxes)) roles = roles_.taps;
      if (!take(roles, axis)) return false;
    }
    return true;
  }

  bool filterFits(bool channelsLast) {
    const Four strides = packedStrides(shape_.filterSizes, channelsLast);
    shape_.filterIsChannelsLast = channelsLast;
    return moves(filter_, roles_.member, strides[0]) &&
           moves(filter_, roles_.group, strides[0] * extent(roles_.member)) &&
           moves(filter_, roles_.taps[0], strides[1]) && moves(filter_, roles_.taps[1], strides[2]) &&
           moves(filter_, roles_.taps[2], strides[3]);
  }

  /// Finds the window along the height (0) or the width (1), and crosses off the bounds that it explains.
  bool windowFits(int dim, std::vector<Form>& bounds) {
    const int output = roles_.outputs[dim + 1];
    const int tap = roles_.taps[dim + 1];
    const int64_t size = shape_.imageSizes[dim + 2];
    const int64_t unit = shape_.imageStrides[dim + 2];
    const int64_t stride = shape_.stride[dim] = output < 0 ? 1 : image_.strides[output] / unit;
    const int64_t dilation = shape_.dilation[dim] = tap < 0 ? 1 : image_.strides[tap] / unit;
    if (stride < 1 || dilation < 1 || !moves(image_, output, stride * unit) ||
        !moves(image_, tap, dilation * unit))
      return false;

    const auto takeBound = [&](int64_t sign) -> std::optional<int64_t> {
      Shape strides(product_.extents.size());
      if (output >= 0) strides[output] = sign * stride;
      if (tap >= 0) strides[tap] = sign * dilation;
      const auto bound = std::ranges::find(bounds, strides, &Form::strides);
      if (bound == bounds.end()) return std::nullopt;
      const int64_t offset = bound->offset;
      bounds.erase(bound);
      return offset;
    };
    const int64_t padding = shape_.padding[dim] = takeBound(-1).value_or(-1) + 1;
    const int64_t span = (extent(tap) - 1) * dilation + 1;
    const std::optional<int64_t> upper = takeBound(1);
    if (upper ? *upper != -padding - size : (extent(output) - 1) * stride + span - padding > size)
      return false;
    return padding >= 0 && floorDivide(size + 2 * padding - span, stride) + 1 == extent(output);
  }

  bool fits(const Four& imageSizes, bool channelsLast) {
    const auto& [group, member, outputs, taps] = roles_;
    shape_.groups = extent(group);
    shape_.imageSizes = imageSizes;
    shape_.filterSizes = {extent(group) * extent(member), extent(taps[0]), extent(taps[1]), extent(taps[2])};
    shape_.sumSizes = {imageSizes[0], shape_.filterSizes[0], extent(outputs[1]), extent(outputs[2])};
    const Four strides = shape_.imageStrides = packedStrides(imageSizes, channelsLast);
    std::vector<Form> bounds = product_.factors[0].guards;
    if (!moves(image_, outputs[0], strides[0]) || !moves(image_, taps[0], strides[1]) ||
        !moves(image_, group, strides[1] * extent(taps[0])) ||
        !(filterFits(channelsLast) || filterFits(!channelsLast)) || !windowFits(0, bounds) ||
        !windowFits(1, bounds) || !bounds.empty() ||
        image_.offset != -shape_.padding[0] * strides[2] - shape_.padding[1] * strides[3]) {
      return false;
    }

    const Four sums = shape_.sumStrides = packedStrides(shape_.sumSizes, channelsLast);
    shape_.axisStrides.resize(product_.epilogue.parallelAxes);
    for (const auto& [axis, stride] : {std::pair{outputs[0], sums[0]},
                                       {group, sums[1] * extent(member)},
                                       {member, sums[1]},
                                       {outputs[1], sums[2]},
                                       {outputs[2], sums[3]}}) {
      if (axis >= 0) shape_.axisStrides[axis] = stride;
    }
    return true;
  }

  const Product& product_;
  const Form& image_;
  const Form& filter_;
  Roles roles_;
  ConvolutionShape shape_;
};

}  // namespace

std::optional<ConvolutionShape> findConvolution(const Product& product, const Schedule& schedule) {
  return ConvolutionMatcher(product).match(schedule.buffers[product.factors[0].form.buffer].shape);
}

}  // namespace frit::cuda
