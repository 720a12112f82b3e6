// Fills in the steps of a Winograd convolution.
#include <algorithm>

#include "backend/cpu/conv/steps.h"
#include "backend/cpu/gemm/gemm.h"
#include "backend/cpu/threads.h"
#include "emit/printer.h"

namespace frit::cpu {
namespace {

/// The tiles in a block. More make better use of each filter, which matters if the filters leave the cache.
constexpr int64_t kFewTiles = 32;
constexpr int64_t kManyTiles = 64;

/// Returns the place of the transformed filters.
run::Place prepareFilters(const Convolution& convolution, const run::Winograd& step, PlanWriter& writer) {
  Product product = convolution.product;
  std::swap(product.factors[0], product.factors[1]);
  const Factor& filter = product.factors[1];
  orderDepth(product.depth, filter.form);
  const auto linesAlong = [&](int axis) {
    return product.count({std::ranges::find(product.depth, axis) + 1, product.depth.end()});
  };
  return preparePanels(product,
                       {.core = step.core,
                        .transform = step.transform,
                        .matrices = step.matrices(),
                        .channelStep = linesAlong(convolution.channels[0]),
                        .downStep = linesAlong(convolution.down.tapAxis),
                        .acrossStep = linesAlong(convolution.across.tapAxis)},
                       isPackedOnce(product, writer.job.schedule), writer);
}

void chooseBlocks(run::Winograd& step, int threads) {
  const int64_t filterBytes = step.matrices() * step.filters * step.channels * step.core.elementBytes;
  const int64_t panels = ceilDivide(step.filters, step.core.panelWidth);
  step.blocks =
      ceilDivide(step.tiles, filterBytes <= keptBytes() && !isOnTiles(step.core) ? kFewTiles : kManyTiles);
  // Threads that share out the filters each read only their own, but all transform the same patches.
  const auto isUneven = [&] {
    return step.blocks * step.shares % threads != 0 && step.blocks * step.shares < kManyTasks / 2 * threads;
  };
  while (isUneven() && step.shares < panels && filterBytes > keptBytes()) ++step.shares;
  while (isUneven() && step.tiles >= (step.blocks + 1) * step.core.rowUnit) ++step.blocks;
  // More shares cost nothing, since a thread keeps its patches, and they let it take work from another.
  if (panels % step.shares == 0) step.shares = panels;
  step.blockTiles = roundUp(ceilDivide(step.tiles, step.blocks), step.core.rowUnit);
}

}  // namespace

int64_t countTiles(const Convolution& convolution, int64_t side) {
  return convolution.product.count(convolution.images) * ceilDivide(convolution.down.results, side) *
         ceilDivide(convolution.across.results, side);
}

void addWinogradSteps(const Convolution& convolution, int64_t side, PlanWriter& writer) {
  const Product& product = convolution.product;
  const Factor& filter = product.factors[0];
  const Shape& strides = filter.form.strides;
  const int channel = convolution.channels[0];
  run::Winograd step{
      .weights = describeMatrix(product, filter, Packs::Nothing, writer),
      .channelStride = convolution.image().form.strides[channel],
      .weightStrides = {strides[filter.axes[0]], strides[channel], strides[convolution.down.tapAxis],
                        strides[convolution.across.tapAxis]},
      .side = side,
      .height = convolution.down.results,
      .width = convolution.across.results,
      .channels = product.extents[channel],
      .filters = product.extents[filter.axes[0]]};
  step.tiles = countTiles(convolution, side);
  run::Core& core = step.core = chooseCore(product, step.tiles, step.channels, step.filters, writer);
  step.blockDepth = evenPiece(step.channels, core.maxDepth, core.depthUnit);
  requestCore(core, product, kManyTiles, false, writer);
  step.transform = gemmKernel("winograd.cpp",
                              {{"element", elementType(filter.dtype)},
                               {"type", elementType(product.dtype)},
                               {"side", std::to_string(side)},
                               {"width", std::to_string(core.panelWidth)}},
                              writer);
  step.panels = prepareFilters(convolution, step, writer);

  const bool parallel = numel(product.extents) >= 2 * kMinParallelProducts;
  chooseBlocks(step, parallel ? threadCount() : 1);
  const int64_t columns = side * std::min(step.blockTiles, ceilDivide(step.width, side));
  step.image = describeImage(convolution, hasChannelsInPlace(convolution, writer), (side + 2) * (columns + 2),
                             step.channels, writer);
  Product results = product;
  results.factors = {Factor{.axes = convolution.images}, filter};
  results.factors[0].axes.insert(results.factors[0].axes.end(),
                                 {convolution.down.resultAxis, convolution.across.resultAxis});
  step.epilogue = describeEpilogue(results, side * columns, core.panelWidth, core.panelWidth, writer);
  step.patchesAt = writer.scratch(step.matrices() * step.patchMatrix() * core.elementBytes);
  step.sumsAt = writer.scratch(step.matrices() * step.sumMatrix() * core.elementBytes);
  step.resultsAt = writer.scratch(side * (columns + 1) * core.panelWidth * core.elementBytes);
  writer.addStep(run::Step::Winograd, step, {0, step.blocks * step.shares}, parallel);
}

}  // namespace frit::cpu
