#include "backend/cpu/conv/winograd_step.h"

#include <algorithm>

#include "backend/cpu/convolution.h"
#include "backend/cpu/gemm/gemm.h"
#include "backend/cpu/threads.h"
#include "base/counters.h"
#include "base/error.h"
#include "emit/printer.h"
#include "emit/templates.h"

namespace frit::cpu {
namespace {

using winograd::kChannels;
using winograd::kFilters;
using winograd::kTiles;
using winograd::Transform;

/// With fewer channels, filters or tiles, the transforms cost what they save.
constexpr int64_t kMinWinogradExtent = 16;
/// How many filters' sums stay in the cache from one block of channels to the next. If there is only one such
/// block, the transformed filters stay instead, from one block of tiles to the next.
constexpr int64_t kKeptFilters = 6 * kFilters;

int64_t tilesAlong(const Side& side) { return ceilDivide(side.results, 2); }

struct Geometry {
  Side down;
  Side across;
  int64_t images = 1;
  int64_t channels = 0;
  int64_t filters = 0;
  int64_t imageStride = 0;
  int64_t channelStride = 0;
  int64_t lineStride = 0;
  winograd::WeightStrides weights;

  int64_t tiles() const { return images * tilesAlong(down) * tilesAlong(across); }
};

/// For filters on the left, and images with contiguous lines on the right.
std::optional<Geometry> readGeometry(const Product& product) {
  const auto& [filter, image] = product.factors;
  if (!product.batch.empty() || product.depth.size() != 3 || filter.axes.size() != 1 ||
      image.axes.size() < 2 || image.axes.size() > 3 || filter.dtype != image.dtype ||
      !isFloating(product.dtype) || !filter.guards.empty()) {
    return {};
  }
  const int channel = product.depth[0], tapDown = product.depth[1], tapAcross = product.depth[2];
  const int down = image.axes.end()[-2], across = image.axes.back();
  const Shape& pixels = image.form.strides;
  const Shape& weights = filter.form.strides;
  std::vector<Form> guards = image.guards;
  const Geometry geometry{
      .down = readSide(product, down, tapDown, guards),
      .across = readSide(product, across, tapAcross, guards),
      .images = image.axes.size() == 3 ? product.extents[image.axes[0]] : 1,
      .channels = product.extents[channel],
      .filters = product.extents[filter.axes[0]],
      .imageStride = pixels[image.axes[0]],
      .channelStride = pixels[channel],
      .lineStride = pixels[down],
      .weights = {weights[filter.axes[0]], weights[channel], weights[tapDown], weights[tapAcross]}};
  const bool fits = product.extents[tapDown] == 3 && product.extents[tapAcross] == 3 && pixels[across] == 1 &&
                    pixels[tapAcross] == 1 && pixels[down] == pixels[tapDown] && pixels[down] > 0 &&
                    guards.empty();
  return fits ? std::optional(geometry) : std::nullopt;
}

const char* layoutOf(const winograd::WeightStrides& weights) {
  if (weights.channel == 9 && weights.down == 3 && weights.across == 1) return "Contiguous";
  return weights.channel == 1 ? "ChannelsLast" : "Strided";
}

/// A block of tiles.
struct TileBlock {
  int64_t tiles = 0;
  std::vector<winograd::Run> runs;
  std::vector<Range> results;  ///< Where the runs' results belong, among those of one filter.

  void cover(const Geometry& geometry, Range range) {
    const Side& down = geometry.down;
    const Side& across = geometry.across;
    tiles = range.size();
    runs.clear();
    results.clear();
    for (int64_t tile = range.begin; tile < range.end; tile += runs.back().tiles) {
      const auto [row, column] = std::div(tile, tilesAlong(across));
      const int64_t image = row / tilesAlong(down), y = 2 * (row % tilesAlong(down)), x = 2 * column;
      const int64_t count = std::min(tilesAlong(across) - column, range.end - tile);
      runs.push_back({.lane = tile - range.begin,
                      .tiles = count,
                      .offset = image * geometry.imageStride + y * geometry.lineStride + x,
                      .top = down.inside.begin - y,
                      .bottom = down.inside.end - y,
                      .left = std::clamp<int64_t>(across.inside.begin - x, 0, 4 * kTiles),
                      .right = std::clamp<int64_t>(across.inside.end - x, 0, 2 * count + 2),
                      .height = std::min<int64_t>(2, down.results - y),
                      .width = std::min(2 * count, across.results - x)});
      for (int64_t line = y; line < y + runs.back().height; ++line) {
        const int64_t first = (image * down.results + line) * across.results + x;
        if (results.empty() || results.back().end != first) results.push_back({first, first});
        results.back().end += runs.back().width;
      }
    }
  }
};

class WinogradStep : public Step {
 public:
  WinogradStep(const Product& product, const Geometry& geometry, StepContext& context)
      : geometry_(geometry),
        weights_(product, product.factors[0], context.job.schedule),
        image_(product, product.factors[1], context.job.schedule),
        storedBytes_(elementSize(product.factors[0].dtype)),
        bytes_(elementSize(product.dtype)),
        lanes_(context.target.vectorBytes / bytes_),
        panelWidth_(tileVectors(context.target.vectorRegisters) * lanes_),
        blocks_(ceilDivide(geometry.tiles(), kTiles)),
        depth_(geometry.channels <= kChannels ? kChannels : kChannels / 2),
        shares_(geometry.channels <= kChannels ? 1 : ceilDivide(geometry.filters, kKeptFilters)),
        parallel_(numel(product.extents) >= 2 * kMinParallelProducts),
        epilogue_(product.epilogue, epilogueLayout(product, kFilters, 4 * kTiles, winograd::kResultRow),
                  context) {
    // Each share of the filters transforms the patches again, so there are only as many as the threads need.
    const int threads = parallel_ ? threadCount() : 1;
    while (blocks_ * shares_ % threads != 0 && blocks_ * shares_ < 8 * threads &&
           geometry.filters >= (shares_ + 1) * kFilters) {
      ++shares_;
    }
    keepsFilters_ = shares_ == 1 && geometry.channels <= depth_ && geometry.filters <= kKeptFilters;
    for (int64_t row = 0; row < kFilters; ++row) rowOffsets_.push_back(row * winograd::kFilterRow);

    requestCore(product.dtype, false, multiply_, context);
    const char* const layout = layoutOf(geometry.weights);
    const auto print = [dtype = product.factors[0].dtype, vectors = panelWidth_ / lanes_, layout] {
      KernelSource source =
          gemmSource(fillTemplate("cpu/gemm/winograd.cpp", {{"element", elementType(dtype)},
                                                            {"type", elementType(computeType(dtype))},
                                                            {"vectors", std::to_string(vectors)},
                                                            {"layout", layout}}));
      addPrelude("cpu", "gemm/winograd.h", source.preludes);
      return source;
    };
    context.requests.push_back(
        {digestOf(fmt::format("winograd {} {}", name(product.factors[0].dtype), layout)), print,
         &transform_});
  }

  void run(char* const* bases) const override {
    static Counter& convolutions = counter("cpu::winograd");
    convolutions.fetch_add(1, std::memory_order_relaxed);
    parallelFor(blocks_ * shares_, parallel_, [&](int64_t begin, int64_t end) {
      TileBlock tiles;
      TileBlock next;
      next.cover(geometry_, tilesOf(begin));
      for (int64_t task = begin; task < end; ++task) {
        std::swap(tiles, next);
        next.cover(geometry_, task + 1 < end ? tilesOf(task + 1) : Range{});
        runTask(bases, task, task == begin, tiles, next);
      }
    });
  }

 private:
  Range tilesOf(int64_t task) const { return evenPart(geometry_.tiles(), lanes_, task / shares_, blocks_); }
  Range filtersOf(int64_t task) const {
    return evenPart(geometry_.filters, kTileRows, task % shares_, shares_);
  }
  Range channelsFrom(int64_t first) const { return Range{0, geometry_.channels}.piece(first, depth_); }

  /// Lays a block's matrices out in the thread's memory. It ends with a set of matrices for each group of
  /// filters, which serves whichever of sums and filters is kept.
  winograd::Block placeBlock(char* const* bases, const TileBlock& tiles) const {
    const int64_t setBytes = 16 * winograd::kFilterMatrix * bytes_;
    const int64_t resultBytes = kFilters * winograd::kResultRow * bytes_;
    const int64_t patchBytes = 16 * winograd::kPatchMatrix * bytes_;
    char* const patches = threadTiles(patchBytes + resultBytes + (1 + kKeptFilters / kFilters) * setBytes);
    char* const results = patches + patchBytes;
    char* const single = results + resultBytes;
    char* const sets = single + setBytes;
    return {.image = image_.start(bases, 0),
            .lineStride = geometry_.lineStride,
            .channelStride = geometry_.channelStride,
            .weightStrides = geometry_.weights,
            .allChannels = geometry_.channels,
            .runs = tiles.runs.data(),
            .runCount = std::ssize(tiles.runs),
            .tiles = tiles.tiles,
            .patchMatrices = patches,
            .filterMatrices = keepsFilters_ ? sets : single,
            .sumMatrices = keepsFilters_ ? single : sets,
            .results = results};
  }

  void runTask(char* const* bases, int64_t task, bool isFirst, const TileBlock& tiles,
               const TileBlock& next) const {
    auto* const transform = reinterpret_cast<winograd::TransformFunction*>(transform_.get());
    winograd::Block block = placeBlock(bases, tiles);
    char* const sums = static_cast<char*>(block.sumMatrices);
    char* const sets = static_cast<char*>(block.filterMatrices);
    const Range share = filtersOf(task);
    const int64_t groups = ceilDivide(share.size(), kFilters);
    for (Range channels = channelsFrom(0); channels.size() > 0; channels = channelsFrom(channels.end)) {
      block.firstChannel = channels.begin;
      block.channels = channels.size();
      transform(block, Transform::Patches);
      const bool ends = channels.end == geometry_.channels;
      const Range later = channelsFrom(ends ? 0 : channels.end);
      for (int64_t group = 0; group < groups; ++group) {
        const Range filters = share.piece(share.begin + group * kFilters, kFilters);
        block.weights = weights_.start(bases, 0) + filters.begin * geometry_.weights.filter * storedBytes_;
        block.filters = filters.size();
        if (geometry_.channels > depth_)
          block.sumMatrices = sums + group * 16 * winograd::kSumMatrix * bytes_;
        if (keepsFilters_) block.filterMatrices = sets + group * 16 * winograd::kFilterMatrix * bytes_;
        if (isFirst || !keepsFilters_) transform(block, Transform::Filters);

        FetchList list;
        if (group + 1 < groups) {
          listWeights(bases, share.piece(filters.end, kFilters), channels, list);
        } else {
          const Range coming = ends ? filtersOf(task + 1) : share;
          listWeights(bases, coming.piece(coming.begin, kFilters), later, list);
        }
        const Range part = evenPart(later.size(), 1, group, groups);
        listPixels(bases, ends ? next : tiles, {later.begin + part.begin, later.begin + part.end}, list);
        for (size_t k = 0; ends && k < tiles.results.size(); ++k)
          epilogue_.listRectangle(bases, 0, filters, tiles.results[k], list);
        multiply(block, list);
        if (!ends) continue;

        transform(block, Transform::Sums);
        const char* results = static_cast<const char*>(block.results);
        for (const Range columns : tiles.results) {
          epilogue_.run(bases, 0, filters, columns, results);
          results += columns.size() * bytes_;
        }
      }
    }
  }

  void multiply(const winograd::Block& block, FetchList& list) const {
    Lookahead lookahead = list.spread(block.filters, 16 * ceilDivide(block.tiles, panelWidth_));
    for (int64_t matrix = 0; matrix < 16; ++matrix) {
      reinterpret_cast<MultiplyFunction*>(multiply_.get())(
          {.left = static_cast<char*>(block.filterMatrices) + matrix * winograd::kFilterMatrix * bytes_,
           .rowOffsets = rowOffsets_.data(),
           .right = static_cast<char*>(block.patchMatrices) + matrix * winograd::kPatchMatrix * bytes_,
           .rightStride = block.channels * panelWidth_,
           .lineStride = panelWidth_,
           .rows = block.filters,
           .columns = block.tiles,
           .depth = block.channels,
           .sums = static_cast<char*>(block.sumMatrices) + matrix * winograd::kSumMatrix * bytes_,
           .sumStride = kTiles,
           .adds = block.firstChannel > 0,
           .lookahead = &lookahead});
    }
  }

  void listWeights(char* const* bases, Range filters, Range channels, FetchList& list) const {
    if (!keepsFilters_)
      weights_.listBlock(weights_.start(bases, 0), filters, {9 * channels.begin, 9 * channels.end}, list);
  }

  /// Lists the lines that the patches lie in, as one strip for each channel where they are close together.
  void listPixels(char* const* bases, const TileBlock& tiles, Range channels, FetchList& list) const {
    if (!image_.isLarge()) return;
    const char* const start =
        image_.start(bases, 0) + channels.begin * geometry_.channelStride * storedBytes_;
    Range strip;
    const auto flush = [&] {
      if (strip.size() > 0)
        list.add({start + strip.begin * storedBytes_, geometry_.channelStride * storedBytes_, channels.size(),
                  strip.size() * storedBytes_});
    };
    for (const winograd::Run& run : tiles.runs) {
      for (int64_t line = std::max<int64_t>(run.top, 0); line < std::min<int64_t>(run.bottom, 4); ++line) {
        const int64_t first = run.offset + line * geometry_.lineStride;
        if (strip.size() <= 0 || std::abs(first - strip.end) > 4 * kTiles) {
          flush();
          strip = {first, first};
        }
        strip = {std::min(strip.begin, first), std::max(strip.end, first + run.right)};
      }
    }
    flush();
  }

  Geometry geometry_;
  Matrix weights_;
  Matrix image_;
  int64_t storedBytes_;  ///< Of an element of the image or the weights.
  int64_t bytes_;        ///< Of a transformed one.
  int64_t lanes_;
  int64_t panelWidth_;
  int64_t blocks_;
  int64_t depth_;   ///< The channels in a block.
  int64_t shares_;  ///< A task is a block of tiles with one share of the filters.
  bool parallel_;
  bool keepsFilters_ = false;  ///< All of them stay transformed from one task to the next.
  std::vector<int64_t> rowOffsets_;
  TileKernel epilogue_;
  LoadedKernel multiply_;
  LoadedKernel transform_;
};

}  // namespace

std::unique_ptr<Step> makeWinogradStep(Product product, StepContext& context) {
  if (product.factors[0].axes.size() > 1) std::swap(product.factors[0], product.factors[1]);
  followImage(product);
  const std::optional<Geometry> geometry = readGeometry(product);
  if (!geometry || std::min({geometry->channels, geometry->filters, geometry->tiles()}) < kMinWinogradExtent)
    return nullptr;
  // A single vector of tiles would leave the core waiting for its loads.
  if (geometry->tiles() * elementSize(product.dtype) <= context.target.vectorBytes) return nullptr;
  return std::make_unique<WinogradStep>(product, *geometry, context);
}

}  // namespace frit::cpu
