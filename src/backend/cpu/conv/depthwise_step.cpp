// Fills in the step of a depthwise convolution.
#include <algorithm>

#include "backend/cpu/conv/steps.h"
#include "backend/cpu/gemm/gemm.h"
#include "backend/cpu/threads.h"
#include "emit/printer.h"

namespace frit::cpu {
namespace {

/// The sums that go to the epilogue at a time, which then finds them in the first-level cache.
constexpr int64_t kSumBytes = 8 << 10;
/// The lines of pixels that one line of results reads stay there for the next, too.
constexpr int64_t kLineBytes = 48 << 10;
/// The channels of a tile, in vectors. In place, many spare the epilogue short rows; a copy should stay
/// small.
constexpr int64_t kVectorsInPlace = 16;
constexpr int64_t kCopiedVectors = 2;
/// With a stride of 1, the copied pixels of so many results stay in the second-level cache.
constexpr int64_t kCopiedResults = 1024;
/// In a tile with fewer lines, most pixels would be copied again for the next.
constexpr int64_t kCopiedLines = 16;
/// An image of at most so many results is small.
constexpr int64_t kSmallImage = 100;
/// Where two threads' bands meet, both compute the lines that they share. Each must have so many times as
/// many.
constexpr int64_t kMinLinesPerShared = 6;
/// The core is unrolled for a strip of at most so many taps.
constexpr int64_t kMaxStrip = 32;
/// Each of its products takes about as long as so many of a GEMM's.
constexpr int64_t kDepthwiseCost = 4;

void chooseTiles(run::Depthwise& step, int64_t images, bool inPlace, int64_t lanes, int64_t bytes,
                 int threads) {
  auto &down = step.down, &across = step.across;
  // The product before a small image shares out its channels, and each thread should read what it wrote.
  const bool byChannels = inPlace && images == 1 && down.results * across.results <= kSmallImage &&
                          step.channels >= threads * kVectorsInPlace / 2 * lanes;
  step.group = evenPiece(step.channels, (inPlace ? kVectorsInPlace : kCopiedVectors) * lanes, lanes);
  if (byChannels)
    step.group =
        roundUp(ceilDivide(step.channels, roundUp(ceilDivide(step.channels, step.group), threads)), lanes);
  // The last group must fill a vector too.
  while (inPlace && (step.channels - 1) % step.group + 1 < lanes) step.group += lanes;
  const int64_t results = kCopiedResults / std::max({down.stride, across.stride, int64_t{1}});
  const int64_t lines = down.taps == 1 ? 1 : std::max(std::min(down.results, kCopiedLines), down.taps / 4);
  const int64_t widest =
      inPlace ? kLineBytes / (step.group * bytes * (down.taps + 1) * across.stride) : results / lines;
  across.tile =
      std::min(across.results, evenPiece(across.results, std::max<int64_t>(widest, kDepthwiseRun), 1));
  const int64_t others =
      inPlace ? images
              : images * ceilDivide(step.channels, step.group) * ceilDivide(across.results, across.tile);
  const int64_t share = ceilDivide(down.results, byChannels || others % threads == 0 ? 1 : threads);
  down.tile = evenPiece(down.results,
                        inPlace ? share : std::min(std::max<int64_t>(results / across.tile, 1), share), 1);
  if (inPlace && threads > 1 && !byChannels) {
    const int64_t lineProducts = across.tile * step.group * down.taps * across.taps * kDepthwiseCost;
    const int64_t fewest =
        std::max(ceilDivide(kMinTileProducts, lineProducts), ceilDivide(down.tile, kManyTasks));
    if (down.tile >= 2 * fewest) down.tile = evenPiece(down.tile, fewest, 1);
  }
  step.sumLines = std::clamp<int64_t>(kSumBytes / (across.tile * step.group * bytes), 1, down.tile);
}

/// Images that start at 224 or 320 pixels shrink to multiples of 7 or 5. Starting a run takes about as long
/// as one more result.
int chooseRun(int64_t columns) {
  constexpr std::array kRuns{kDepthwiseRun, 7, 5};
  return *std::ranges::min_element(kRuns, {}, [&](int run) { return ceilDivide(columns, run) * (run + 1); });
}

}  // namespace

bool hasNarrowGroups(const Convolution& convolution, const PlanWriter& writer) {
  const Product& product = convolution.product;
  const auto& [filter, image] = product.factors;
  if (convolution.isDepthwise || product.batch.size() != 1 || filter.axes.size() != 1) return false;
  const int64_t members = product.count(convolution.channels), lanes = writer.lanes(product.dtype);
  return lanes % members == 0 && product.count(filter.axes) == members &&
         members * product.count(product.batch) >= lanes && image.dtype == product.dtype &&
         image.form.strides[convolution.channels[0]] == 1 &&
         image.form.strides[product.batch[0]] == members && convolution.across.dilation == 1 &&
         convolution.across.taps * members <= 2 * kMaxStrip && isConstant(filter, writer.job.schedule);
}

int64_t resultLinesInBand(const Convolution& convolution) {
  const Side& down = convolution.down;
  const int64_t shared = std::max<int64_t>((down.taps - 1) * down.dilation + 1 - down.stride, 0);
  const int64_t lineBytes = down.step * elementSize(convolution.product.dtype);
  const int64_t lines = convolution.product.count(convolution.images) * down.results;
  if (lineBytes <= 0 || down.stride <= 0 || lines * down.stride < kMinLinesPerShared * shared * threadCount())
    return 0;
  if ((down.stride + shared) * lineBytes > keptBytes()) return 0;
  return std::max<int64_t>((keptBytes() / 2 / lineBytes - shared) / down.stride, 1);
}

void addDepthwiseStep(Convolution convolution, PlanWriter& writer, run::List<run::Product> expansion) {
  const int64_t bandLines = expansion.count > 0 ? resultLinesInBand(convolution) : 0;
  const int member = convolution.isDepthwise ? -1 : convolution.channels[0];
  AxisList filters = convolution.channels;
  if (member >= 0) {
    filters = {convolution.product.batch[0], convolution.product.factors[0].axes[0]};
    convolution.channels = {filters[0], member};
    convolution.product.depth = {convolution.down.tapAxis, member, convolution.across.tapAxis};
  }
  // As a product, its batch is the images, its rows are the results, and its columns are the channels.
  Product product = convolution.product;
  std::swap(product.factors[0], product.factors[1]);
  auto& [image, filter] = product.factors;
  product.batch = convolution.images;
  image.axes = {convolution.down.resultAxis, convolution.across.resultAxis};
  std::erase(image.axes, -1);
  filter.axes = filters;

  const auto sideOf = [](const Side& side) {
    return run::Depthwise::Side{side.results, side.taps, side.stride, side.dilation};
  };
  run::Depthwise step{.down = sideOf(convolution.down),
                      .across = sideOf(convolution.across),
                      .channels = product.count(filter.axes)};
  const bool inPlace = hasChannelsInPlace(convolution, writer);
  const bool parallel = numel(product.extents) * kDepthwiseCost >= kMinParallelProducts;
  const int64_t images = product.count(product.batch), lanes = writer.lanes(product.dtype),
                bytes = elementSize(product.dtype);
  chooseTiles(step, images, inPlace, lanes, bytes, parallel ? threadCount() : 1);
  const auto &down = step.down, &across = step.across;
  if (bandLines > 0) {
    step.down.tile = evenPiece(down.results, std::min(down.tile, bandLines), 1);
    step.sumLines = std::min(step.sumLines, down.tile);
    const int64_t bandBytes = down.pixelsOf({0, down.tile}).size() * convolution.down.step * bytes;
    step.expansion = {expansion, writer.roomForBases(), writer.scratch(bandBytes), step.channels * bytes};
  }
  step.image = describeImage(convolution, inPlace,
                             down.pixelsOf({0, down.tile}).size() * across.pixelsOf({0, across.tile}).size(),
                             step.group, writer);
  step.epilogue = describeEpilogue(product, step.sumLines * across.tile, step.group, step.group, writer);
  if (step.epilogue.finishing.addend >= 0)
    step.epilogue.finishing = {};  // In place, it could be added twice.
  step.sumsAt = writer.scratch((step.sumLines * across.tile + kDepthwiseRun) * step.group * bytes);

  product.batch.clear();
  if (isConstant(filter, writer.job.schedule)) {
    step.weightStride = roundUp(step.channels, lanes);
    // A panel that is wider than all channels is never cut.
    const run::Core core{.lanes = lanes, .panelWidth = step.weightStride + lanes, .elementBytes = bytes};
    step.weights = preparePanels(product, {.core = core}, true, writer);
  } else {
    step.weightStride = step.group;
    step.filter = describeMatrix(product, filter, Packs::Lines, writer);
    step.weightsAt = writer.scratch(down.taps * across.taps * step.group * bytes);
  }
  step.kernel = gemmKernel(
      "depthwise.cpp",
      {{"type", elementType(product.dtype)},
       {"run", std::to_string(chooseRun(across.tile))},
       {"members", std::to_string(member < 0 ? 1 : product.extents[member])},
       {"strip", std::to_string(across.dilation == 1 && across.taps <= kMaxStrip ? across.taps : 1)},
       {"stride", std::to_string(across.stride)}},
      writer, {"gemm/finish.h"});
  const int64_t tiles = ceilDivide(down.results, down.tile) * ceilDivide(across.results, across.tile) *
                        ceilDivide(step.channels, step.group);
  writer.addStep(run::Step::Depthwise, step, {0, images * tiles}, parallel);
}

}  // namespace frit::cpu
