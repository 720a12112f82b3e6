#include "backend/cpu/gemm/blocking.h"

#include <algorithm>
#include <tuple>

#include "backend/cpu/machine.h"
#include "contraction/convolution.h"

namespace frit::cpu {
namespace {

/// A packed block of the right matrix, the next one's source and a tile of sums share the second-level cache.
constexpr int64_t kBlockDepth = 192;
constexpr int64_t kBlockBytes = 192 << 10;
constexpr int64_t kTileBytes = 256 << 10;
/// The hardware prefetches about so many lines side by side.
constexpr int64_t kStreamedDepth = 16;
/// A left matrix this large comes from memory, which is quickest in rows of a page or so.
constexpr int64_t kTallBytes = 1 << 20;
constexpr int64_t kLongDepth = run::kMaxPositions;
/// Longer sides save no more packing that could be measured. With few rows, long lines are read fastest.
constexpr int64_t kMaxSide = 512;
constexpr int64_t kMaxStreamedColumns = 2048;
/// With ready panels, tiles need be only so wide that a strip of sums stays in the first-level cache.
constexpr int64_t kReadyColumns = 256;
/// About how many rows share one packing of the right matrix, and how many columns one of the left.
constexpr int64_t kTypicalRows = 384;
constexpr int64_t kTypicalColumns = 192;
/// Reading what another core has just written costs so many times as much as reading weights.
constexpr int64_t kForeignCost = 2;
/// Dot products must be so many vectors long to repay adding up their lanes, and come four columns at a time.
constexpr int64_t kMinDotVectors = 16;
constexpr int64_t kDotColumns = 4;
/// The cycles for each vector: of one multiply-add, of transposing sums or operands, and of a plain copy.
constexpr double kMultiplyCycles = 0.5;
constexpr double kTransposeCycles = 5;
constexpr double kCopyCycles = 2;

/// Reading an element for a tile takes as long as so many products with it, and splitting it for AMX as so
/// many.
constexpr int64_t kReadProducts = 8;
constexpr int64_t kSplitProducts = 24;

/// The longest of the parts that run::evenPart makes. The last has the most units, but its last unit may be
/// short.
int64_t longestPart(int64_t extent, int64_t unit, int64_t parts) {
  const int64_t units = ceilDivide(extent, unit);
  return std::max(run::evenPart(extent, unit, parts - 1, parts).size(),
                  parts > 1 ? ceilDivide(units * (parts - 1) / parts, parts - 1) * unit : 0);
}

/// With ready panels small tiles cost nothing, and they let a thread that is ahead take work from the others.
void cutFiner(Blocking& blocking, const Product& product, const run::Core& core, int threads) {
  const int64_t rows = product.count(product.factors[0].axes),
                columns = product.count(product.factors[1].axes);
  const int64_t wanted = std::min(kManyTasks * threads, numel(product.extents) / kMinTileProducts);
  const int64_t panels = ceilDivide(columns, core.panelWidth);
  // Each tile packs its own rows.
  const bool packsRows = !core.narrow && runInPlace(product, product.factors[0]) == 0;
  const bool weightsStay = columns * core.columnBytes(product.count(product.depth)) <= keptBytes() / 2;
  while (2 * product.count(product.batch) * blocking.down * blocking.across <= wanted) {
    const bool canCutRows = rows >= 2 * blocking.down * core.stripRows;
    if (blocking.across < panels && !packsRows && !(weightsStay && canCutRows && blocking.byRows)) {
      const int64_t across = std::min(2 * blocking.across, panels), tiles = across * blocking.down;
      if (tiles % threads != 0 && tiles < kManyTasks / 2 * threads) return;
      blocking.across = across;
    } else if (canCutRows) {
      blocking.down *= 2;
    } else {
      return;
    }
  }
}

/// Roughly, the cycles that one product of the batch takes.
double cyclesOf(const Product& product, const PlanWriter& writer) {
  const auto& [left, right] = product.factors;
  const int lanes = writer.lanes(product.dtype);
  const bool dots = prefersDots(product, writer);
  const auto rows = static_cast<double>(product.count(left.axes));
  const auto columns = static_cast<double>(roundUp(product.count(right.axes), dots ? kDotColumns : lanes));
  const auto depth = static_cast<double>(product.count(product.depth));
  const auto packing = [&](const Factor& factor, bool alongDepth) {
    const Runs runs(product, factor.form, alongDepth ? product.depth : factor.axes);
    const double copy = kCopyCycles * (1 + static_cast<double>(lanes) / static_cast<double>(runs.length));
    const std::array cycles{copy, 2 * copy, kTransposeCycles, kCopyCycles * lanes};
    return cycles.at(static_cast<size_t>(packMethod(product, factor, alongDepth, lanes)));
  };
  double cycles =
      rows * columns * (depth * kMultiplyCycles + (storesAlongColumns(product) ? 0 : kTransposeCycles));
  if (dots || !isPackedOnce(product, writer.job.schedule))
    cycles += packing(right, dots) * depth * columns * std::max(rows / kTypicalRows, 1.0);
  if (runInPlace(product, left) == 0)
    cycles += packing(left, true) * depth * rows * std::max(columns / kTypicalColumns, 1.0);
  return cycles / lanes;
}

}  // namespace

int64_t deepestWords(const Product& product, Encoding encoding) {
  // The runner has room for so many runs, and cuts long ones in two or more.
  const int64_t listed = run::kMaxPositions / run::kMinRun *
                         std::min<int64_t>(runOfRows(product, product.factors[0]), kRunDepth / 2);
  const int64_t most = encoding == Encoding::Pairs ? std::min(listed, 2 * kLongDepth) : listed;
  return most / stepsOfUnit(encoding) * stepsOfUnit(encoding);
}

int64_t keptBytes() {
  const int64_t cache = machine().cacheBytes;
  return std::clamp<int64_t>(cache / 2, 256 << 10, 512 << 10);
}

bool sharesOutRows(const Product& product, int threads) {
  const auto& [left, right] = product.factors;
  const int64_t rows = product.count(left.axes), columns = product.count(right.axes);
  const int64_t depth = product.count(product.depth), run = runOfRows(product, left);
  const int64_t width = left.guards.empty() || run == 0 ? depth : run;  // Windows overlap.
  return rows >= 2 * kTileRows * threads &&
         depth * columns <= kForeignCost * rows * (width + 2 * columns / threads);
}

bool isPackedOnce(const Product& product, const Schedule& schedule) {
  const Factor& right = product.factors[1];
  return isConstant(right, schedule) && right.dtype == product.dtype && !right.prologue;
}

bool prefersDots(const Product& product, const PlanWriter& writer) {
  const auto& [left, right] = product.factors;
  const int lanes = writer.lanes(product.dtype);
  const int64_t depth = product.count(product.depth), run = runInPlace(product, left);
  const int64_t most = isPackedOnce(product, writer.job.schedule) ? lanes / 2 : lanes * 3 / 2;
  return product.count(right.axes) <= most && depth >= (right.axes.empty() ? 2 : kMinDotVectors) * lanes &&
         (run == 0 || run >= lanes) && packMethod(product, left, true, lanes) == PackMethod::Consecutive;
}

bool storesAlongColumns(const Product& product) {
  const auto& [left, right] = product.factors;
  return left.axes.empty() || (!right.axes.empty() && right.axes.back() > left.axes.back());
}

void orient(Product& product, const PlanWriter& writer) {
  auto& [left, right] = product.factors;
  if (right.axes.empty()) std::swap(left, right);
  if (left.axes.empty()) {
    // A convolution with one filter reads each pixel many times, unlike a product with a vector.
    std::swap(left, right);
    if (!hasWindows(product) || runInPlace(product, left) == 0 || !prefersDots(product, writer))
      std::swap(left, right);
    return;
  }
  const double unswapped = cyclesOf(product, writer);
  std::swap(left, right);
  if (unswapped <= cyclesOf(product, writer)) std::swap(left, right);
}

Blocking chooseBlocking(const Product& product, const run::Core& core, bool isPacked, int threads,
                        const PlanWriter& writer) {
  const auto& [left, right] = product.factors;
  const int64_t rows = product.count(left.axes);
  const int64_t columns = product.count(right.axes);
  const int64_t depth = product.count(product.depth);
  const int64_t bytes = core.elementBytes;
  const int lanes = writer.lanes(product.dtype);
  Blocking blocking{.dots = !isOnTiles(core) && !core.narrow && prefersDots(product, writer)};

  // With few rows the time goes into reading the right matrix, which is quickest in long lines.
  const bool flat = !isPacked && !isOnTiles(core) && rows <= 2 * kTileRows &&
                    packMethod(product, right, false, lanes) == PackMethod::Consecutive;
  const bool tall = isPacked || (rows >= kTypicalRows && rows * depth * bytes >= kTallBytes &&
                                 runInPlace(product, left) > 0);
  blocking.streams = flat && !blocking.dots && hasEvenLines(product, right);
  const int64_t deepest = blocking.dots || tall ? kLongDepth : flat ? kStreamedDepth : kBlockDepth;
  blocking.depth =
      evenPiece(depth, isOnTiles(core) ? core.maxDepth : deepest, std::max<int64_t>(lanes, core.depthUnit));
  // Sums of words are not cut into runs, and those of integers are rounded only once.
  if (core.narrow.inPlace != 0)
    blocking.depth = evenPiece(depth, deepestWords(product, core.narrow.encoding), core.depthUnit);

  const int64_t fitting =
      (tall || isOnTiles(core) ? keptBytes() : kBlockBytes) / core.columnBytes(blocking.depth);
  const int64_t widest = flat ? kMaxStreamedColumns : isPacked && !isOnTiles(core) ? kReadyColumns : kMaxSide;
  const int64_t panels = std::max<int64_t>(std::min(fitting, widest) / core.panelWidth, 1);
  int64_t across = ceilDivide(columns, panels * core.panelWidth);
  int64_t down = ceilDivide(rows, std::min(kMaxSide, kTileBytes / bytes / ceilDivide(columns, across)));
  if (isOnTiles(core)) down = ceilDivide(rows, core.stripRows);
  down = std::min(down, ceilDivide(rows, core.rowUnit));

  // The groups of a convolution share cache lines, or at least pages. Each thread then takes whole pixels.
  blocking.byMatrices = isPacked && !product.batch.empty() && !left.axes.empty() &&
                        left.form.strides[product.batch.back()] < left.form.strides[left.axes.back()] &&
                        rows >= kStripRows * threads && sharesOutRows(product, threads);
  const bool byRows = blocking.byMatrices ||
                      (isPacked && threads > 1 && product.batch.empty() && sharesOutRows(product, threads));
  if (byRows) down = std::min(roundUp(down, threads), ceilDivide(rows, core.rowUnit));

  // Cut further where that lets the busiest thread finish sooner.
  const int64_t matrices = product.count(product.batch),
                reading = isOnTiles(core) ? kSplitProducts : kReadProducts;
  const auto timeOf = [&](int64_t rowParts, int64_t columnParts) {
    const int64_t height = roundUp(longestPart(rows, core.rowUnit, rowParts), core.rowUnit);
    const int64_t width = roundUp(longestPart(columns, core.panelWidth, columnParts), lanes);
    return ceilDivide(matrices * rowParts * columnParts, threads) * (height + reading) * (width + reading);
  };
  std::tuple best{timeOf(down, across), down, across};
  const int64_t more = byRows || matrices * down * across >= kManyTasks * threads ? 0 : threads - 1;
  for (int64_t rowParts = down; rowParts <= std::min(down + more, ceilDivide(rows, core.rowUnit));
       ++rowParts) {
    for (int64_t parts = across; parts <= std::min(across + more, ceilDivide(columns, core.panelWidth));
         ++parts)
      best = std::min(best, {timeOf(rowParts, parts), rowParts, parts});
  }
  blocking.down = std::get<1>(best);
  blocking.across = std::get<2>(best);
  const bool columnsShareOut =
      columns % (blocking.across * core.panelWidth) == 0 || columns >= kManyTasks * core.panelWidth;
  blocking.byRows =
      byRows || (isPacked && blocking.down % threads == 0 && (rows >= columns || !columnsShareOut));
  if (isPacked && threads > 1 && !isOnTiles(core)) cutFiner(blocking, product, core, threads);
  blocking.rows = roundUp(longestPart(rows, core.rowUnit, blocking.down), core.rowUnit);
  blocking.columns = roundUp(longestPart(columns, core.panelWidth, blocking.across), core.panelWidth);
  blocking.keeps = !blocking.dots && blocking.down > 1 && blocking.columns * depth * bytes <= keptBytes();
  return blocking;
}

}  // namespace frit::cpu
