#include "backend/cpu/conv/depthwise_step.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/cpu/convolution.h"
#include "backend/cpu/gemm/gemm.h"
#include "backend/cpu/threads.h"
#include "base/counters.h"
#include "base/error.h"
#include "emit/printer.h"
#include "emit/templates.h"

namespace frit::cpu {
namespace {

/// With a stride of 1, so many sums and their pixels stay in the second-level cache.
constexpr int64_t kTileResults = 1024;
/// In a tile with fewer lines, most pixels would be packed again for the next.
constexpr int64_t kTileLines = 16;
/// With a larger stride or dilation, few of a tile's pixels would be used.
constexpr int64_t kMaxSpacing = 8;
/// With fewer channels, an ordinary reduction is faster for windows that slide only one way.
constexpr int64_t kMinLineChannels = 8;
/// The core is unrolled for a strip of taps.
constexpr int64_t kMaxStrip = 32;

/// A convolution as a product whose batch is the images. The image's own index is the results, and the
/// filter's is the channels.
struct Depthwise {
  Product product;
  Side down;
  Side across;
};

/// The kernel's axes that make one side. Either may be -1.
struct SideAxes {
  int results = -1;
  int taps = -1;
};

/// Takes out of `axes` the one that moves through the image as `taps` does, if any.
SideAxes takePartner(const Product& product, int taps, AxisList& axes) {
  SideAxes best{.taps = taps};
  int64_t least = kMaxSpacing + 1;
  for (const int axis : axes) {
    std::vector<Form> guards = product.factors[1].guards;
    const Side side = readSide(product, axis, taps, guards);
    const int64_t spacing = std::max(side.stride, side.dilation);
    if (side.stride <= 0 || spacing >= least || isGuardedAlong(guards, taps)) continue;
    least = spacing;
    best.results = axis;
  }
  std::erase(axes, best.results);
  return best;
}

/// Takes the sides down and across out of `axes`.
std::array<SideAxes, 2> takeSides(const Product& product, AxisList& axes) {
  const Factor& image = product.factors[1];
  const SideAxes last = takePartner(product, product.depth.back(), axes);
  if (product.depth.size() == 2) return {takePartner(product, product.depth[0], axes), last};
  // The other side has no taps. It is an axis with padding, or else the narrowest that can be spared.
  const auto rank = [&](int axis) {
    return std::pair(!isGuardedAlong(image.guards, axis), image.form.strides[axis]);
  };
  const auto found = std::ranges::min_element(axes, {}, rank);
  if (found == axes.end() || (product.batch.empty() && !isGuardedAlong(image.guards, *found)))
    return {{{}, last}};
  const SideAxes other{.results = *found};
  axes.erase(found);
  if (image.form.strides[other.results] < image.form.strides[last.taps]) return {last, other};
  return {other, last};
}

std::optional<Depthwise> readDepthwise(const FusedKernel& kernel) {
  std::optional<Product> product = asContraction(kernel);
  if (!product || product->depth.size() > 2) return {};
  auto& [filter, image] = product->factors;
  if (!filter.axes.empty()) std::swap(filter, image);
  if (!filter.axes.empty() || !filter.guards.empty()) return {};
  followImage(*product);
  AxisList images = image.axes;
  const auto [down, across] = takeSides(*product, images);
  std::vector<Form> guards = image.guards;
  const std::array sides{readSide(*product, down.results, down.taps, guards),
                         readSide(*product, across.results, across.taps, guards)};
  const auto overlaps = [](const Side& side) {
    return side.results * side.taps > side.pixelsOf({0, side.results}).size();
  };
  const auto isOdd = [](const Side& side) { return side.stride < 0 || side.inside.size() <= 0; };
  if (!guards.empty() || std::ranges::none_of(sides, overlaps) || std::ranges::any_of(sides, isOdd))
    return {};

  filter.axes = std::exchange(product->batch, images);
  // Where all planes share one filter, any of them can lie side by side. Taps that do not slide are the
  // channels of a dense convolution.
  if (filter.axes.empty() && (down.taps < 0 || down.results >= 0)) std::swap(filter.axes, product->batch);
  if (product->count(filter.axes) < (std::ranges::all_of(sides, overlaps) ? 2 : kMinLineChannels)) return {};
  image.axes = {down.results, across.results};
  std::erase(image.axes, -1);
  return Depthwise{std::move(*product), sides[0], sides[1]};
}

/// The image without its padding, with the channels as its own index and the pixels as the depth.
Product unpadded(const Depthwise& convolution) {
  Product product = convolution.product;
  Factor& image = product.factors[1];
  image.guards.clear();
  image.axes = product.factors[0].axes;
  product.depth.clear();
  for (const Side& side : {convolution.down, convolution.across}) {
    product.depth.push_back(static_cast<int>(product.extents.size()));
    product.extents.push_back(side.inside.size());
    image.form.strides.push_back(side.step);
    image.form.offset += side.inside.begin * side.step;
  }
  return product;
}

class DepthwiseStep : public Step {
 public:
  DepthwiseStep(const Depthwise& convolution, const Product& pixels, StepContext& context)
      : down_(convolution.down),
        across_(convolution.across),
        filter_(convolution.product, convolution.product.factors[0], context.job.schedule),
        image_(pixels, pixels.factors[1], context.job.schedule),
        images_(pixels.count(pixels.batch)),
        channels_(pixels.count(pixels.factors[1].axes)),
        parallel_(numel(convolution.product.extents) >= kMinParallelProducts),
        pixelBytes_(int64_t{kDepthwiseVectors} * context.target.vectorBytes),
        group_(pixelBytes_ / elementSize(pixels.dtype)) {
    chooseTiles();
    Product product = convolution.product;
    const int lanes = context.target.vectorBytes / static_cast<int>(elementSize(product.dtype));
    image_.requestPacking(packMethod(pixels, pixels.factors[1], false, lanes), context);
    filter_.requestPacking(packMethod(product, product.factors[0], false, lanes), context);
    requestCore(product.dtype, context);
    std::swap(product.factors[0], product.factors[1]);
    epilogue_.emplace(product.epilogue, epilogueLayout(product, height_ * width_, group_, group_), context);
  }

  void run(char* const* bases) const override {
    static Counter& convolutions = counter("cpu::depthwise");
    convolutions.fetch_add(1, std::memory_order_relaxed);
    const Shape tiles{images_, ceilDivide(down_.results, height_), ceilDivide(across_.results, width_),
                      ceilDivide(channels_, group_)};
    const Shape strides = contiguousStrides(tiles);
    parallelFor(numel(tiles), parallel_, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const auto part = [&](size_t dim, int64_t extent, int64_t length) {
          return Range{0, extent}.piece(task / strides[dim] % tiles[dim] * length, length);
        };
        runTile(bases, task / strides[0], part(1, down_.results, height_), part(2, across_.results, width_),
                part(3, channels_, group_));
      }
    });
  }

 private:
  void chooseTiles() {
    const int64_t results = kTileResults / std::max({down_.stride, across_.stride, int64_t{1}});
    const int64_t lines = down_.taps == 1 ? 1 : std::max(std::min(down_.results, kTileLines), down_.taps / 4);
    width_ = evenPiece(across_.results, std::max<int64_t>(results / lines, kDepthwiseRun), 1);
    const int64_t others = images_ * ceilDivide(channels_, group_) * ceilDivide(across_.results, width_);
    const int64_t share = ceilDivide(down_.results, ceilDivide(parallel_ ? threadCount() : 1, others));
    height_ = evenPiece(down_.results, std::min(results / width_, share), 1);
    lineBytes_ = across_.pixelsOf({0, width_}).size() * pixelBytes_;
  }

  void requestCore(DType dtype, StepContext& context) {
    const int64_t strip = across_.dilation == 1 && across_.taps <= kMaxStrip ? across_.taps : 1;
    for (int64_t tap = 0; tap < down_.taps * across_.taps; tap += strip) {
      stripOffsets_.push_back(tap / across_.taps * down_.dilation * lineBytes_ +
                              tap % across_.taps * across_.dilation * pixelBytes_);
    }
    const int run =
        kDepthwiseRun - (roundUp(width_, kDepthwiseRun - 1) < roundUp(width_, kDepthwiseRun) ? 1 : 0);
    const auto print = [dtype, run, strip, stride = across_.stride] {
      return gemmSource(fillTemplate("cpu/gemm/depthwise.cpp", {{"type", elementType(dtype)},
                                                                {"run", std::to_string(run)},
                                                                {"strip", std::to_string(strip)},
                                                                {"stride", std::to_string(stride)}}));
    };
    context.requests.push_back(
        {digestOf(fmt::format("depthwise {} {} {} {}", name(dtype), run, strip, across_.stride)), print,
         &core_});
  }

  void runTile(char* const* bases, int64_t image, Range lines, Range columns, Range channels) const {
    const int64_t taps = down_.taps * across_.taps;
    const int64_t sumBytes = (height_ * width_ + kDepthwiseRun) * pixelBytes_;
    const int64_t imageBytes =
        down_.pixelsOf({0, height_}).size() * lineBytes_ + kDepthwiseRun * across_.stride * pixelBytes_;
    char* const weights = threadTiles(taps * pixelBytes_ + sumBytes + imageBytes);
    char* const sums = weights + taps * pixelBytes_;
    char* const pixels = sums + sumBytes;
    filter_.packPanels(filter_.start(bases, 0), channels, {0, taps}, group_, weights);
    packPixels(image_.start(bases, image), down_.pixelsOf(lines), across_.pixelsOf(columns), channels,
               pixels);
    reinterpret_cast<DepthwiseFunction*>(core_.get())({pixels, down_.stride * lineBytes_, weights,
                                                       stripOffsets_.data(), std::ssize(stripOffsets_), sums,
                                                       lines.size(), columns.size(), channels.size()});
    // Whole lines are one run of results.
    const int64_t height = columns.size() == across_.results ? lines.size() : 1;
    for (int64_t line = lines.begin; line < lines.end; line += height) {
      const int64_t first = line * across_.results + columns.begin;
      epilogue_->run(bases, image, {first, first + height * columns.size()}, channels,
                     sums + (line - lines.begin) * columns.size() * pixelBytes_);
    }
  }

  /// Copies a rectangle so that the channels come last, and writes out its padding.
  void packPixels(const char* image, Range lines, Range columns, Range channels, char* to) const {
    const Range inside{std::max(columns.begin, across_.inside.begin),
                       std::min(columns.end, across_.inside.end)};
    for (int64_t line = lines.begin; line < lines.end; ++line, to += lineBytes_) {
      if (line < down_.inside.begin || line >= down_.inside.end || inside.size() <= 0) {
        std::memset(to, 0, lineBytes_);
        continue;
      }
      const int64_t first =
          (line - down_.inside.begin) * across_.inside.size() + inside.begin - across_.inside.begin;
      const int64_t before = (inside.begin - columns.begin) * pixelBytes_;
      const int64_t after = (inside.end - columns.begin) * pixelBytes_;
      std::memset(to, 0, before);
      image_.packPanels(image, channels, {first, first + inside.size()}, group_, to + before);
      std::memset(to + after, 0, lineBytes_ - after);
    }
  }

  Side down_;
  Side across_;
  Matrix filter_;
  Matrix image_;
  int64_t images_;
  int64_t channels_;
  bool parallel_;
  int64_t pixelBytes_;  ///< Of a packed pixel.
  // A tile has so many channels, results in a line, and lines.
  int64_t group_;
  int64_t width_ = 0;
  int64_t height_ = 0;
  int64_t lineBytes_ = 0;  ///< Of a line of packed pixels.
  std::vector<int64_t> stripOffsets_;
  std::optional<TileKernel> epilogue_;
  LoadedKernel core_;
};

}  // namespace

std::unique_ptr<Step> makeDepthwiseStep(const FusedKernel& kernel, StepContext& context) {
  const std::optional<Depthwise> convolution = readDepthwise(kernel);
  if (!convolution) return nullptr;
  return std::make_unique<DepthwiseStep>(*convolution, unpadded(*convolution), context);
}

}  // namespace frit::cpu
