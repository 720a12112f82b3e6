#include "backend/cpu/gemm/blocking.h"

#include <unistd.h>

#include <algorithm>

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
constexpr int64_t kLongDepth = 4 * kRunDepth;
constexpr int64_t kMaxRows = 512;
constexpr int64_t kTypicalRows = 384;
constexpr int64_t kTypicalColumns = 192;

/// How much packed data may stay in the second-level cache while a left matrix streams through it.
int64_t keptBytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  constexpr int64_t cache = 0;
#endif
  return std::clamp<int64_t>(cache / 2, 256 << 10, 512 << 10);
}

int lanesOf(const Product& product, const HostTarget& target) {
  return target.vectorBytes / static_cast<int>(elementSize(product.dtype));
}

bool prefersDots(const Product& product, int lanes) {
  const auto& [left, right] = product.factors;
  return product.count(right.axes) <= lanes * 3 / 2 && product.count(product.depth) >= 16 * lanes &&
         packMethod(product, left, true, lanes) == PackMethod::Consecutive;
}

/// Roughly, the cycles that one product of the batch takes.
double cyclesOf(const Product& product, int lanes) {
  const auto& [left, right] = product.factors;
  const bool dots = prefersDots(product, lanes);
  const auto rows = static_cast<double>(product.count(left.axes));
  const auto columns = static_cast<double>(roundUp(product.count(right.axes), dots ? 4 : lanes));
  const auto depth = static_cast<double>(product.count(product.depth));
  const auto packing = [&](const Factor& factor, bool alongDepth) {
    const Runs runs(product, factor.form, alongDepth ? product.depth : factor.axes);
    const double pieces = 1 + static_cast<double>(lanes) / static_cast<double>(runs.length);
    const std::array cycles{2 * pieces, 4 * pieces, 5.0, 2.0 * lanes};
    return cycles.at(static_cast<size_t>(packMethod(product, factor, alongDepth, lanes)));
  };
  double cycles = rows * columns * (depth / 2 + (storesAlongColumns(product) ? 0 : 4));
  cycles += packing(right, dots) * depth * columns * std::max(rows / kTypicalRows, 1.0);
  if (!isReadableInPlace(product, left))
    cycles += packing(left, true) * depth * rows * std::max(columns / kTypicalColumns, 1.0);
  return cycles / lanes;
}

}  // namespace

bool storesAlongColumns(const Product& product) {
  return product.factors[1].axes.back() > product.factors[0].axes.back();
}

void orient(Product& product, const HostTarget& target) {
  auto& [left, right] = product.factors;
  const double unswapped = cyclesOf(product, lanesOf(product, target));
  std::swap(left, right);
  if (unswapped <= cyclesOf(product, lanesOf(product, target))) std::swap(left, right);
}

Blocking chooseBlocking(const Product& product, const HostTarget& target, int threads) {
  const auto& [left, right] = product.factors;
  const int64_t rows = product.count(left.axes);
  const int64_t columns = product.count(right.axes);
  const int64_t depth = product.count(product.depth);
  const int64_t bytes = elementSize(product.dtype);
  const int lanes = lanesOf(product, target);
  Blocking blocking{.dots = prefersDots(product, lanes), .lanes = lanes};
  blocking.panelWidth = int64_t{tileVectors(target.vectorRegisters)} * lanes;

  // With few rows the time goes into reading the right matrix, which is quickest in long lines.
  const bool flat =
      rows <= 2 * kTileRows && packMethod(product, right, false, lanes) == PackMethod::Consecutive;
  const bool tall =
      rows >= kTypicalRows && rows * depth * bytes >= kTallBytes && isReadableInPlace(product, left);
  blocking.streams = flat && !blocking.dots && hasEvenLines(product, right);
  const int64_t deepest = blocking.dots || tall ? kLongDepth : flat ? kStreamedDepth : kBlockDepth;
  blocking.depth = evenPiece(depth, deepest, lanes);

  const int64_t fitting = (tall ? keptBytes() : kBlockBytes) / bytes / blocking.depth;
  const int64_t panels = std::min<int64_t>(fitting, flat ? 2048 : 512) / blocking.panelWidth;
  int64_t across = ceilDivide(columns, std::max<int64_t>(panels, 1) * blocking.panelWidth);
  int64_t down = ceilDivide(rows, std::min(kMaxRows, kTileBytes / bytes / ceilDivide(columns, across)));
  // Cut the longer side further, until every thread has the same share or the shares hardly differ.
  while (true) {
    blocking.rows = roundUp(ceilDivide(rows, down), kTileRows);
    blocking.columns = roundUp(ceilDivide(columns, across), blocking.panelWidth);
    blocking.keeps =
        !blocking.dots && blocking.rows < rows && blocking.columns * depth * bytes <= keptBytes();
    const int64_t tiles = product.count(product.batch) * ceilDivide(rows, blocking.rows) *
                          ceilDivide(columns, blocking.columns);
    if (tiles % threads == 0 || tiles >= 16 * threads) return blocking;
    if (blocking.rows > std::max(2 * blocking.columns, blocking.panelWidth)) {
      ++down;
    } else if (blocking.columns > blocking.panelWidth) {
      ++across;
    } else if (blocking.rows > 4 * kTileRows) {
      ++down;
    } else {
      return blocking;
    }
  }
}

}  // namespace frit::cpu
