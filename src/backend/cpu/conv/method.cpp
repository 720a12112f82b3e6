#include "backend/cpu/conv/method.h"

#include "backend/cpu/conv/steps.h"
#include "backend/cpu/gemm/blocking.h"
#include "backend/cpu/gemm/gemm_step.h"
#include "backend/cpu/gemm/narrow.h"
#include "backend/cpu/loops/loop_step.h"

namespace frit::cpu {
namespace {

/// With fewer channels, filters or tiles, Winograd's transforms cost what they save.
constexpr int64_t kMinWinogradExtent = 16;
/// Its filters are 16/9 as large. Where they come from beyond the cache, so many tiles must share each read
/// to beat AMX, or to repay transforming them on each call.
constexpr int64_t kMinTilesForLargeFilters = 32;
/// The depthwise core needs channels to fill its lanes. Where it must copy the image to get them there, it
/// needs more taps than these to repay that.
constexpr int64_t kMinDepthwiseChannels = 8;
constexpr int64_t kMaxTapsBesideCopy = 9;

bool suitsWinograd(const Convolution& convolution, const PlanWriter& writer) {
  const Product& product = convolution.product;
  const auto& [filter, image] = product.factors;
  const auto fits = [](const Side& side) { return side.taps == 3 && side.stride == 1 && side.dilation == 1; };
  if (convolution.isDepthwise || !fits(convolution.down) || !fits(convolution.across) ||
      !product.batch.empty() || filter.axes.size() != 1 || filter.dtype != image.dtype || filter.prologue) {
    return false;
  }
  const int64_t channels = product.count(convolution.channels), filters = product.count(filter.axes);
  const int64_t tiles = countTiles(convolution, 2);
  const bool isLarge =
      winogradMatrices(2) * channels * filters * elementSize(product.dtype) > 4 * keptBytes();
  const bool needsMore = isLarge && (hasTiles(writer.target) || !isConstant(filter, writer.job.schedule));
  return std::min(channels, filters) >= kMinWinogradExtent &&
         tiles >= (needsMore ? kMinTilesForLargeFilters : kMinWinogradExtent);
}

/// Tiles of 4 by 4 results lose about one digit, which is far less than bfloat16 does. They are no faster
/// than instructions for bfloat16s, though, since their transforms overflow the cache.
bool suitsLargeTiles(const Convolution& convolution, const PlanWriter& writer) {
  const Product& product = convolution.product;
  return writer.job.precision >= Precision::Bf16 && product.dtype == DType::Float32 &&
         !multipliesPairs(writer.target) && suitsWinograd(convolution, writer) &&
         isConstant(product.factors[0], writer.job.schedule) &&
         countTiles(convolution, 4) >= kMinTilesForLargeFilters;
}

/// Null if the depthwise core is not the fastest.
const char* whyDepthwise(const Convolution& convolution, bool canWriteOut, const PlanWriter& writer) {
  if (hasNarrowGroups(convolution, writer)) return "its groups are no wider than a vector";
  if (!convolution.isDepthwise) return nullptr;
  if (hasChannelsInPlace(convolution, writer)) return "its channels are last, and fill the lanes";
  const bool bothSlide = convolution.down.overlaps() && convolution.across.overlaps();
  if (!convolution.down.overlaps() && !convolution.across.overlaps()) return nullptr;
  const int64_t channels = convolution.product.count(convolution.channels);
  if (channels < (bothSlide && !canWriteOut ? 2 : kMinDepthwiseChannels)) return nullptr;
  return !canWriteOut || convolution.down.taps * convolution.across.taps > kMaxTapsBesideCopy
             ? "it has many taps"
             : nullptr;
}

/// Whether a GEMM with ready panels stores the product as the convolution's image, with a row for each pixel.
bool fillsImage(Product product, const Convolution& convolution, const PlanWriter& writer) {
  orient(product, writer);
  const auto& [left, right] = product.factors;
  const Form& stored = product.epilogue.forms[product.epilogue.code.back().slot];
  const int64_t rows = product.count(left.axes), channels = convolution.product.count(convolution.channels);
  const Runs down(product, stored, left.axes), across(product, stored, right.axes);
  const Side& line = convolution.across;
  const Form& image = convolution.image().form;
  const auto startsPixel = [&](int64_t offset) { return offset % channels == 0; };
  return product.batch.empty() && isPackedOnce(product, writer.job.schedule) &&
         !prefersDots(product, writer) && stored.offset == 0 && across.step == 1 &&
         across.length == channels && down.step == channels && down.length == rows &&
         rows * channels * elementSize(product.dtype) == writer.buffer(stored).bytes() &&
         line.step == channels && convolution.down.step >= (line.end - line.begin) * channels &&
         startsPixel(image.offset) && startsPixel(convolution.down.step) &&
         std::ranges::all_of(convolution.images, [&](int axis) { return startsPixel(image.strides[axis]); });
}

}  // namespace

std::optional<Method> addExpansionStep(std::span<const FusedKernel, 2> kernels, PlanWriter& writer) {
  const std::optional<Product> first = asProduct(kernels[0]);
  const Convolution second = asConvolution(asContraction(kernels[1]).value()).value();
  if (!first || needsFloats(kernels[0], *first, writer) || !hasChannelsInPlace(second, writer) ||
      resultLinesInBand(second) == 0 || !fillsImage(*first, second, writer))
    return {};
  if (const auto dense = asConvolution(*first); dense && suitsWinograd(*dense, writer)) return {};
  writer.banded = second.image().form.buffer;
  addGemmStep(*first, writer).value();
  const run::List<run::Product> product{writer.plan.steps.back().details, 1};
  writer.plan.steps.pop_back();
  addDepthwiseStep(second, writer, product);
  return Method{"gemm, depthwise", "the image between them stays in the cache", "cpu::depthwise"};
}

bool needsFloats(const FusedKernel& kernel, const Product& product, const PlanWriter& writer) {
  if (canWriteOutTaps(kernel)) return true;
  const std::optional<Convolution> convolution = asConvolution(product);
  return convolution &&
         (whyDepthwise(*convolution, false, writer) != nullptr || suitsLargeTiles(*convolution, writer));
}

std::optional<Method> addConvolutionSteps(const FusedKernel& kernel, const Product& product,
                                          PlanWriter& writer) {
  if (const std::optional<Convolution> convolution = asConvolution(product)) {
    if (const char* reason = whyDepthwise(*convolution, canWriteOutTaps(kernel), writer)) {
      addDepthwiseStep(*convolution, writer);
      return Method{"depthwise", reason, "cpu::depthwise"};
    }
    if (suitsLargeTiles(*convolution, writer)) {
      addWinogradSteps(*convolution, 4, writer);
      return Method{"winograd, 4x4", "the precision permits larger tiles", "cpu::winograd"};
    }
    if (suitsWinograd(*convolution, writer)) {
      if (const std::optional<Method> method = addNarrowSteps(product, writer)) return method;
      addWinogradSteps(*convolution, 2, writer);
      return Method{"winograd", "it is 3 by 3 with a stride of 1, and has many channels and pixels",
                    "cpu::winograd"};
    }
  }
  if (canWriteOutTaps(kernel)) {
    addLoopSteps(writeOutTaps(kernel), writer);
    return Method{"window", "each result takes a few taps of one channel"};
  }
  if (!hasWindows(product)) return {};
  std::optional<Method> method = addGemmStep(product, writer);
  if (method) method->reason = "no other method suits its taps, strides, channels and pixels";
  return method;
}

}  // namespace frit::cpu
