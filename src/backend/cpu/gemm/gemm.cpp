#include "backend/cpu/gemm/gemm.h"

#include "base/error.h"
#include "emit/printer.h"
#include "emit/templates.h"

namespace frit::cpu {
namespace {

/// How many rows of the left matrix are packed at a time: whole register tiles, and whole vectors.
constexpr int64_t kPackedRows = 48;

}  // namespace

void requestCore(DType dtype, bool dots, LoadedKernel& core, StepContext& context) {
  const char* path = dots ? "cpu/gemm/dots.cpp" : "cpu/gemm/multiply.cpp";
  const auto print = [path, dtype, vectors = tileVectors(context.target.vectorRegisters)] {
    return gemmSource(
        fillTemplate(path, {{"type", elementType(dtype)}, {"vectors", std::to_string(vectors)}}));
  };
  context.requests.push_back({digestOf(fmt::format("{} {}", path, name(dtype))), print, &core});
}

// The epilogue's lanes follow its stores. If those run down the columns, it reads the sums transposed.
TileKernel::Layout epilogueLayout(const Product& product, int64_t rows, int64_t columns, int64_t stride) {
  const auto& [left, right] = product.factors;
  if (storesAlongColumns(product))
    return {product.batch, left.axes, right.axes, rows, columns, {{stride, 1}}};
  return {product.batch, right.axes, left.axes, columns, rows, {{1, stride}}, true};
}

Gemm::Gemm(const Product& product, const Blocking& blocking, StepContext& context)
    : blocking(blocking),
      batches(product.count(product.batch)),
      rows{0, product.count(product.factors[0].axes)},
      columns{0, product.count(product.factors[1].axes)},
      depth{0, product.count(product.depth)},
      elementBytes_(elementSize(product.dtype)),
      left_(product, product.factors[0], context.job.schedule),
      right_(product, product.factors[1], context.job.schedule),
      sumBytes_(roundUp(roundUp(blocking.rows, kTileRows) * sumStride() * elementBytes_, 64)),
      blockBytes_(roundUp(blocking.columns * rowStride() * elementBytes_, 64)),
      rightBytes_(blockBytes_ * (blocking.keeps ? ceilDivide(depth.size(), blocking.depth) : 1)) {
  if (!isReadableInPlace(product, product.factors[0])) {
    for (int64_t row = 0; row < kPackedRows; ++row) packedRowOffsets_.push_back(row * rowStride());
    leftBytes_ = kPackedRows * rowStride() * elementBytes_;
  }
  requestKernels(product, context);
}

void Gemm::requestKernels(const Product& product, StepContext& context) {
  const auto& [left, right] = product.factors;
  if (leftBytes_ > 0) left_.requestPacking(packMethod(product, left, true, blocking.lanes), context);
  right_.requestPacking(packMethod(product, right, blocking.dots, blocking.lanes), context);

  requestCore(product.dtype, blocking.dots, multiply_, context);
  epilogue_.emplace(product.epilogue, epilogueLayout(product, blocking.rows, blocking.columns, sumStride()),
                    context);
}

int64_t Gemm::panelBytes() const {
  return roundUp(columns.size(), blocking.panelWidth) * depth.size() * elementBytes_;
}

void Gemm::packRight(char* const* bases, int64_t batch, char* panels) const {
  for (int64_t step = 0; step < depth.end; step += blocking.depth) {
    packBlock(right_.start(bases, batch), columns, depth.piece(step, blocking.depth),
              panels + panelBytes() / depth.size() * step);
  }
}

void Gemm::packBlock(const char* start, Range part, Range steps, char* to) const {
  blocking.dots ? right_.packRows(start, part, steps, rowStride(), to)
                : right_.packPanels(start, part, steps, blocking.panelWidth, to);
}

void Gemm::multiplyRows(const char* start, Range part, Range steps, BlockProduct block, char* packed) const {
  auto* const multiply = reinterpret_cast<MultiplyFunction*>(multiply_.get());
  if (packedRowOffsets_.empty()) {
    block.left = start + steps.begin * elementBytes_;
    block.rowOffsets = left_.ownOffsets() + part.begin;
    block.rows = part.size();
    block.fetchesRows = left_.isLarge();
    return multiply(block);
  }
  block.left = packed;
  block.rowOffsets = packedRowOffsets_.data();
  for (int64_t top = part.begin; top < part.end; top += kPackedRows) {
    left_.packRows(start, part.piece(top, kPackedRows), steps, rowStride(), packed);
    block.rows = part.piece(top, kPackedRows).size();
    multiply(block);
    block.sums = static_cast<char*>(block.sums) + kPackedRows * block.sumStride * elementBytes_;
  }
}

const char* Gemm::packedBlock(const Tile& tile, Range steps) const {
  return tile.panels + panelBytes() / depth.size() * steps.begin +
         tile.columns.begin * steps.size() * elementBytes_;
}

void Gemm::listBlock(char* const* bases, const Tile& tile, int64_t step, FetchList& list) const {
  const Range steps = depth.piece(step, blocking.depth);
  if (tile.panels != nullptr) {
    if (panelBytes() >= 2 * kMinFetchedBytes)
      list.add({packedBlock(tile, steps), 0, 1, tile.columns.size() * steps.size() * elementBytes_});
  } else if (!blocking.streams && !isKept(tile)) {
    right_.listBlock(right_.start(bases, tile.batch), tile.columns, steps, list);
  }
}

void Gemm::multiplyBlock(char* const* bases, const Tile& tile, Range steps,
                         const std::optional<Strips>& target, FetchList& list, char* scratch) const {
  const char* const left = left_.start(bases, tile.batch);
  const char* const right = right_.start(bases, tile.batch);
  char* const packedRight =
      scratch + sumBytes_ + (blocking.keeps ? steps.begin / blocking.depth * blockBytes_ : 0);
  char* const packedLeft = scratch + sumBytes_ + rightBytes_;
  Lookahead lookahead = list.spread(tile.rows.size(), ceilDivide(tile.columns.size(), blocking.panelWidth) *
                                                          ceilDivide(steps.size(), kRunDepth));
  BlockProduct block{.depth = std::min(steps.end, tile.depthEnd) - steps.begin,
                     .sums = target ? const_cast<char*>(target->start) : scratch,
                     .sumStride = target ? target->stride / elementBytes_ : sumStride(),
                     .adds = steps.begin > 0,
                     .exact = target.has_value(),
                     .lookahead = &lookahead};
  Range rest = tile.columns;
  if (blocking.streams && tile.panels == nullptr) {
    // Only whole vectors can be read in place.
    block.right = right + (steps.begin * right_.depthStep() + rest.begin) * elementBytes_;
    block.rightStride = blocking.panelWidth;
    block.lineStride = right_.depthStep();
    block.columns = rest.size() / blocking.lanes * blocking.lanes;
    multiplyRows(left, tile.rows, steps, block, packedLeft);
    block.sums = static_cast<char*>(block.sums) + block.columns * elementBytes_;
    rest.begin += block.columns;
    if (rest.size() == 0) return;
  }
  if (tile.panels == nullptr && !isKept(tile)) packBlock(right, rest, steps, packedRight);
  block.right = tile.panels == nullptr ? packedRight : packedBlock(tile, steps);
  block.rightStride = blocking.dots ? rowStride() : steps.size() * blocking.panelWidth;
  block.lineStride = blocking.panelWidth;
  block.columns = rest.size();
  multiplyRows(left, tile.rows, steps, block, packedLeft);
}

void Gemm::computeTile(char* const* bases, const Tile& tile, FetchList& next, char* scratch) const {
  Range steps = depth.piece(0, blocking.depth);
  const int64_t end = std::min(depth.end, tile.depthEnd);
  if (steps.end >= end && !blocking.dots) {
    if (const auto target = epilogue_->copyTarget(bases, tile.batch, tile.rows, tile.columns))
      return multiplyBlock(bases, tile, steps, target, next, scratch);
  }
  for (; steps.end < end; steps = depth.piece(steps.end, blocking.depth)) {
    FetchList list;
    listBlock(bases, tile, steps.end, list);
    multiplyBlock(bases, tile, steps, {}, list, scratch);
  }
  epilogue_->listRectangle(bases, tile.batch, tile.rows, tile.columns, next);
  multiplyBlock(bases, tile, steps, {}, next, scratch);
  epilogue_->run(bases, tile.batch, tile.rows, tile.columns, scratch);
}

void Gemm::runEpilogueOnNan(char* const* bases, const Tile& tile, char* scratch) const {
  for (int64_t row = 0; row < tile.rows.size(); ++row)
    std::fill_n(scratch + row * sumStride() * elementBytes_, tile.columns.size() * elementBytes_, '\xff');
  epilogue_->run(bases, tile.batch, tile.rows, tile.columns, scratch);
}

}  // namespace frit::cpu
