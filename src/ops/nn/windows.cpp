// Sliding windows, and the ops that copy them out as columns and add them back.
#include "ops/nn/windows.h"

#include "base/error.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/shape/views.h"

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

StageRef sumOverWindows(const Shape& shape, const std::vector<Window>& windows, const Shape& counts,
                        DType dtype, const ReduceBody& term) {
  // Without dilation, only every stride-th tap can fall on an element.
  Shape candidates;
  for (const Window& window : windows)
    candidates.push_back(window.dilation == 1 ? ceilDivide(window.size, window.stride) : window.size);
  const size_t first = shape.size() - windows.size();
  const auto body = [&](Indices at, Indices taps) {
    for (size_t axis = 0; axis < windows.size(); ++axis) {
      const Window& window = windows[axis];
      const Index padded = at[first + axis] + window.padding;
      if (window.dilation == 1) taps[axis] = padded % window.stride + taps[axis] * window.stride;
      const Index start = padded - taps[axis] * window.dilation;
      const Index misses = window.dilation == 1 ? taps[axis] / window.size : start % window.stride;
      at[first + axis] = start / window.stride + misses * (counts[axis] + window.span());
    }
    return term(at, taps);
  };
  return asWindow(reduce(shape, candidates, Op::Add, dtype, body, kMaxUnrolledTaps));
}

namespace {

/// The operands (kernel_size, dilation, padding, stride) from position `first`, on an image of `extents`.
struct Patches {
  Patches(const Call& call, size_t first, const Shape& extents)
      : taps(perDimension(call[first], extents.size(), "kernel size", 1)),
        windows(makeWindows(taps, call[first + 3], call[first + 2], call[first + 1])) {
    for (size_t axis = 0; axis < windows.size(); ++axis) {
      counts.push_back(windows[axis].count(extents[axis], windows[axis].padding));
      if (counts.back() < 1)
        fail("the kernel {} is larger than the padded image {}", str(taps), str(extents));
    }
  }

  Shape taps;
  std::vector<Window> windows;
  Shape counts;  ///< Of the windows along each dimension.
};

StageRef imageToColumns(const Call& call) {
  const StageRef image = plainTensor(call[0]);
  const auto dimensions = std::ssize(call[1].integers());
  const int64_t leading = image.rank() - dimensions;
  if (dimensions == 0 || (leading != 1 && leading != 2))
    fail("expected channels and {} dimensions, with an optional batch, not {}", dimensions,
         str(image.shape()));
  const Patches patches(call, 1, takeLast(image.shape(), dimensions));
  Shape shape = dropLast(image.shape(), dimensions);
  const StageRef spread =
      compute(append(append(shape, patches.taps), patches.counts), [&](const Indices& at) {
        Indices source = dropLast(at, 2 * dimensions);
        for (int64_t axis = 0; axis < dimensions; ++axis)
          source.push_back(patches.windows[axis].source(at[leading + dimensions + axis], at[leading + axis]));
        return image.loadOr(std::move(source), 0);
      });
  shape.back() *= numel(patches.taps);
  return reshapeView(spread, append(shape, {numel(patches.counts)}));
}

StageRef columnsToImage(const Call& call) {
  const StageRef columns = plainTensor(call[0]);
  const auto dimensions = std::ssize(call[1].integers());
  if (dimensions == 0) fail("the output size is empty");
  const Shape extents = perDimension(call[1], dimensions, "output size", 0);
  const Patches patches(call, 2, extents);
  if ((columns.rank() != 2 && columns.rank() != 3) || columns.size(-2) % numel(patches.taps) != 0 ||
      columns.size(-1) != numel(patches.counts)) {
    fail("expected [channels * {}, {}] with an optional batch, not {}", numel(patches.taps),
         numel(patches.counts), str(columns.shape()));
  }
  const Shape leading = append(dropLast(columns.shape(), 2), {columns.size(-2) / numel(patches.taps)});
  const StageRef spread = reshapeView(columns, append(append(leading, patches.taps), patches.counts));
  const auto term = [&](const Indices& at, const Indices& tap) {
    return spread.loadOr(append(append(dropLast(at, dimensions), tap), takeLast(at, dimensions)), 0);
  };
  return castElements(sumOverWindows(append(leading, extents), patches.windows, patches.counts,
                                     computeType(columns.dtype()), term),
                      columns.dtype());
}

}  // namespace

void registerWindows(Registrar& ops) {
  ops.add("aten::im2col(Tensor self, int[] kernel_size, int[] dilation, int[] padding, int[] stride)",
          OpClass::Rearranging, imageToColumns);
  ops.add(
      "aten::col2im(Tensor self, int[] output_size, int[] kernel_size, int[] dilation, int[] padding, int[] "
      "stride)",
      OpClass::Rearranging, columnsToImage);
}

}  // namespace frit
