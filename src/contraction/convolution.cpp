#include "contraction/convolution.h"

#include <algorithm>
#include <numeric>

#include "fuse/normalize.h"
#include "fuse/writer.h"

namespace frit {
namespace {

/// With a larger stride or dilation, windows share too few pixels to be worth treating as such.
constexpr int64_t kMaxSpacing = 8;
/// A map of more taps than 7 by 7 takes too long to compile.
constexpr int64_t kMaxWrittenTaps = 49;
/// One longer chain of multiply-adds would wait for its own results.
constexpr int64_t kChain = 9;

int64_t along(const Form& form, int axis) { return axis < 0 ? 0 : form.strides[axis]; }

/// Orders the depth, and turns its axes round, so that it runs forward through the image. A transposed
/// convolution's taps run backward.
void followImage(Product& product) {
  auto& [filter, image] = product.factors;
  for (const int axis : product.depth) {
    if (image.form.strides[axis] >= 0) continue;
    const auto turn = [&](Form& form) {
      form.offset += (product.extents[axis] - 1) * form.strides[axis];
      form.strides[axis] = -form.strides[axis];
    };
    turn(filter.form);
    turn(image.form);
    std::ranges::for_each(image.guards, turn);
    if (filter.prologue) std::ranges::for_each(filter.prologue->forms, turn);
  }
  orderDepth(product.depth, image.form);
}

/// The side that an axis of results and one of taps make. It takes the guards that depend on just its pixel
/// out of `guards`.
Side readSide(const Product& product, int axis, int tap, std::vector<Form>& guards) {
  const Form& image = product.factors[1].form;
  const int64_t step = std::max<int64_t>(std::gcd(along(image, axis), along(image, tap)), 1);
  Side side{axis,
            tap,
            axis < 0 ? 1 : product.extents[axis],
            tap < 0 ? 1 : product.extents[tap],
            along(image, axis) / step,
            along(image, tap) / step,
            step};
  side.end = side.pixels();
  std::erase_if(guards, [&](const Form& guard) {
    // The guard must be `slope * pixel + offset < 0`.
    const int64_t first = along(guard, axis), second = along(guard, tap);
    const int64_t slope = std::gcd(first, second) * (first + second < 0 ? -1 : 1);
    if (slope == 0 || first != slope * side.stride || second != slope * side.dilation ||
        std::ranges::count(guard.strides, 0) + (first != 0) + (second != 0) != std::ssize(guard.strides)) {
      return false;
    }
    if (slope > 0) side.end = std::min(side.end, -floorDivide(guard.offset, slope));
    if (slope < 0) side.begin = std::max(side.begin, floorDivide(guard.offset, -slope) + 1);
    return true;
  });
  return side;
}

/// The axes of one side: its results and its taps.
using SideAxes = std::pair<int, int>;

/// Takes out of `axes` the one that moves through the image as `taps` does, if any.
SideAxes takePartner(const Product& product, int taps, AxisList& axes) {
  int best = -1;
  int64_t least = kMaxSpacing + 1;
  for (const int axis : axes) {
    std::vector<Form> guards = product.factors[1].guards;
    const Side side = readSide(product, axis, taps, guards);
    const int64_t spacing = std::max(side.stride, side.dilation);
    if (side.stride <= 0 || spacing >= least || isGuardedAlong(guards, taps)) continue;
    least = spacing;
    best = axis;
  }
  std::erase(axes, best);
  return {best, taps};
}

/// Takes the sides down and across out of `axes`.
std::array<SideAxes, 2> takeSides(const Product& product, const AxisList& taps, AxisList& axes) {
  const Factor& image = product.factors[1];
  const SideAxes last = takePartner(product, taps.back(), axes);
  if (taps.size() == 2) return {takePartner(product, taps[0], axes), last};
  // The other side has no taps. It is an axis with padding, or else the narrowest that can be spared.
  const auto rank = [&](int axis) {
    return std::pair(!isGuardedAlong(image.guards, axis), image.form.strides[axis]);
  };
  const auto found = std::ranges::min_element(axes, {}, rank);
  if (found == axes.end() || (product.batch.empty() && !isGuardedAlong(image.guards, *found)))
    return {{{-1, -1}, last}};
  const SideAxes other{*found, -1};
  axes.erase(found);
  if (image.form.strides[other.first] < image.form.strides[last.second]) return {last, other};
  return {other, last};
}

/// Empty unless sides with these axes explain all of the image's guards.
std::optional<Convolution> withSides(Product product, SideAxes downAxes, SideAxes acrossAxes, AxisList images,
                                     AxisList channels) {
  std::vector<Form> guards = product.factors[1].guards;
  const Side down = readSide(product, downAxes.first, downAxes.second, guards);
  const Side across = readSide(product, acrossAxes.first, acrossAxes.second, guards);
  const auto isOdd = [](const Side& side) { return side.stride < 0 || side.end <= side.begin; };
  if (!guards.empty() || isOdd(down) || isOdd(across) || (down.resultAxis < 0 && across.resultAxis < 0))
    return {};
  const bool isDepthwise = product.factors[0].axes.empty();
  return Convolution{std::move(product), down, across, std::move(images), std::move(channels), isDepthwise};
}

}  // namespace

std::optional<Convolution> asConvolution(Product product) {
  auto& [filter, image] = product.factors;
  if (filter.axes.size() > image.axes.size() || !filter.guards.empty()) std::swap(filter, image);
  const bool isDepthwise = filter.axes.empty();
  if (!filter.guards.empty() || image.prologue ||
      (isDepthwise ? product.depth.size() > 2 : product.depth.size() != 3))
    return {};
  followImage(product);
  AxisList taps = product.depth, images = image.axes, channels = product.batch;
  if (!isDepthwise) {
    channels = {std::ranges::max(taps, {}, [&](int axis) { return product.extents[axis]; })};
    std::erase(taps, channels[0]);
  }
  const auto [down, across] = takeSides(product, taps, images);
  // Where all planes share one filter, any of them can lie side by side. Taps that do not slide are the
  // channels of a dense convolution.
  if (channels.empty() && (down.second < 0 || down.first >= 0)) std::swap(channels, images);
  return withSides(std::move(product), down, across, std::move(images), std::move(channels));
}

std::vector<Convolution> denseReadings(const Product& product) {
  // Each list has an axis, or -1, for the images or channels, for the side down, and for the side across.
  AxisList results = product.factors[1].axes, taps = product.depth;
  if (results.size() > 3 || taps.size() > 3 || !product.factors[0].guards.empty()) return {};
  for (AxisList* axes : {&results, &taps}) {
    axes->resize(3, -1);
    std::ranges::sort(*axes);
  }
  const auto only = [](int axis) { return axis < 0 ? AxisList{} : AxisList{axis}; };
  std::vector<Convolution> readings;
  do {
    do {
      if (auto reading = withSides(product, {results[1], taps[1]}, {results[2], taps[2]}, only(results[0]),
                                   only(taps[0])))
        readings.push_back(std::move(*reading));
    } while (std::ranges::next_permutation(taps).found);
  } while (std::ranges::next_permutation(results).found);
  return readings;
}

bool hasWindows(const Product& product) {
  return product.depth.size() > 1 || !product.factors[0].guards.empty() || !product.factors[1].guards.empty();
}

bool canWriteOutTaps(const FusedKernel& kernel) {
  return kernel.kind == FusedKernel::Kind::Contraction && kernel.hasWindow &&
         kernel.reducedSize() <= kMaxWrittenTaps &&
         std::ranges::count(kernel.code, Op::Reduce, &Instruction::op) == 1;
}

FusedKernel writeOutTaps(const FusedKernel& kernel) {
  const Shape results(kernel.extents.begin(), kernel.extents.begin() + kernel.parallelAxes);
  const Shape taps(kernel.extents.begin() + kernel.parallelAxes, kernel.extents.end());
  KernelWriter writer({results, std::vector<bool>(results.size())});
  for (const Failure& failure : kernel.failures) writer.failure(failure);
  const Indices position = variables(results);
  Shape tap(taps.size());
  std::vector<ValueNumber> copies(kernel.code.size(), -1);
  const auto copy = [&](ValueNumber value) {
    Instruction instruction = kernel.code[value];
    instruction.inLoop = false;
    for (ValueNumber& operand : instruction.operands) operand = operand < 0 ? -1 : copies[operand];
    if (instruction.op == Op::Parameter) {
      if (copies[value] < 0)
        copies[value] = writer.parameter(instruction.dtype, kernel.parameters[instruction.slot]);
    } else if (instruction.hasForm()) {
      const Form& form = kernel.forms[instruction.slot];
      const auto reduced = form.strides.begin() + kernel.parallelAxes;
      const int64_t start = std::inner_product(tap.begin(), tap.end(), reduced, form.offset);
      copies[value] = writer.add(instruction, form.buffer,
                                 linearize(position, Shape(form.strides.begin(), reduced)) + start);
    } else {
      copies[value] = writer.add(instruction);
    }
  };

  const auto sum = static_cast<ValueNumber>(std::ranges::find(kernel.code, Op::Reduce, &Instruction::op) -
                                            kernel.code.begin());
  const Instruction& term = kernel.code[kernel.code[sum].operands[0]];
  const std::vector<ValueNumber> factors =
      dependencies(kernel.code, {term.operands[0], term.operands[1]}, std::vector<bool>(copies.size()));
  std::vector<ValueNumber> chains(ceilDivide(numel(taps), kChain), -1);
  int64_t count = 0;
  writer.origin = term.origin;
  do {
    std::ranges::for_each(factors, copy);
    ValueNumber& chain = chains[count++ / kChain];
    chain = writer.apply(chain < 0 ? Op::Mul : Op::Fma, term.dtype, copies[term.operands[0]],
                         copies[term.operands[1]], chain);
  } while (advance(tap, taps));
  copies[sum] = chains[0];
  for (size_t k = 1; k < chains.size(); ++k)
    copies[sum] = writer.apply(Op::Add, term.dtype, copies[sum], chains[k]);
  for (ValueNumber value = 0; value < std::ssize(copies); ++value) {
    if (value != sum && !kernel.code[value].inLoop) copy(value);
  }

  FusedKernel map = writer.finish();
  map.hasWindow = true;
  map.origins = kernel.origins;
  normalize(map);
  return map;
}

}  // namespace frit
