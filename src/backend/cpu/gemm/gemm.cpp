#include "backend/cpu/gemm/gemm.h"

#include "backend/cpu/gemm/finish.h"
#include "backend/cpu/gemm/narrow.h"
#include "contraction/integers.h"

namespace frit::cpu {
namespace {

/// Fewer elements are packed in less time than it takes to wake another thread.
constexpr int64_t kMinParallelPacking = 1 << 15;

/// All that a preparation's result depends on, besides the weight's elements.
Digest recipeOf(const Product& product, const run::Preparation& how, const Schedule& schedule) {
  const Factor& right = product.factors[1];
  std::vector<int64_t> words{static_cast<int64_t>(product.dtype),
                             how.core.panelWidth,
                             how.core.lanes,
                             static_cast<int64_t>(how.core.narrow.encoding),
                             how.columnBytes(),
                             how.channelStep,
                             how.downStep};
  for (const Form& form : right.prologue ? right.prologue->forms : std::vector{right.form}) {
    const Digest content = form.buffer < 0 ? Digest{} : schedule.buffers[form.buffer].content;
    words.insert(words.end(),
                 {static_cast<int64_t>(content.low), static_cast<int64_t>(content.high), form.offset});
    for (const AxisList& axes : {product.batch, right.axes, product.depth}) {
      words.push_back(std::ssize(axes));
      for (const int axis : axes) words.insert(words.end(), {product.extents[axis], form.strides[axis]});
    }
  }
  for (size_t k = 0; right.prologue && k < right.prologue->code.size(); ++k)
    spell(right.prologue->code[k], words);
  for (size_t k = 0; right.prologue && k < right.prologue->parameters.size(); ++k)
    words.push_back(right.prologue->parameters[k].bits);
  return digestOf(words);
}

}  // namespace

// The epilogue's lanes follow its stores. If those run down the columns, it reads the sums transposed.
run::TileKernel describeEpilogue(const Product& product, int64_t rows, int64_t columns, int64_t stride,
                                 PlanWriter& writer) {
  const auto& [left, right] = product.factors;
  run::TileKernel epilogue = describeTileKernel(
      product.epilogue,
      {product.batch, left.axes, right.axes, rows, columns, stride, !storesAlongColumns(product)}, writer);
  if (!epilogue.transposed) epilogue.finishing = findFinish(product);
  return epilogue;
}

run::Place preparePanels(const Product& product, run::Preparation how, bool once, PlanWriter& writer) {
  const Factor& right = product.factors[1];
  how.columns = product.count(right.axes);
  how.depth = product.count(product.depth);
  const int64_t matrices = product.count(product.batch);
  const auto addStep = [&](run::Place target) {
    const int64_t panelBytes = how.core.panelWidth * how.core.elementBytes;
    how.target = target;
    const auto kept = how.core.narrow.keepsIntegers != 0 ? asScaledIntegers(product, right) : std::nullopt;
    how.matrix = describeMatrix(product, kept ? kept->integers : right, Packs::Lines, writer);
    if (kept) how.scales = describeMatrix(product, kept->scales, Packs::Lines, writer);
    if (how.core.narrow) how.core.narrow.plainAt = writer.scratch((kept ? 2 : 1) * how.depth * panelBytes);
    if (how.transform >= 0) how.plainAt = writer.scratch(how.depth * panelBytes);
    writer.addStep(run::Step::Preparation, how, {0, matrices * ceilDivide(how.columns, how.core.panelWidth)},
                   matrices * how.columns * how.depth >= kMinParallelPacking);
  };
  if (once)
    return writer.derive(*writer.buffer(right.form).tensor, recipeOf(product, how, writer.job.schedule),
                         matrices * how.bytes(), addStep);
  const run::Place temporary = writer.temporary(matrices * how.bytes());
  addStep(temporary);
  return temporary;
}

run::Place prepareLevels(const Product& product, const run::Core& core, PlanWriter& writer) {
  const Factor& right = product.factors[1];
  run::Preparation how{.core = core, .findsLevels = true};
  const Digest recipe =
      recipeOf(product, how, writer.job.schedule);  // With no depth, it is not that of panels.
  how.columns = product.count(right.axes);
  how.depth = product.count(product.depth);
  const int64_t bytes = 2 * core.narrow.wholeSteps(how.depth) * core.elementBytes;
  return writer.derive(*writer.buffer(right.form).tensor, recipe, bytes, [&](run::Place target) {
    how.target = how.core.narrow.levels = target;
    how.matrix = describeMatrix(product, right, Packs::Lines, writer);
    how.core.narrow.plainAt = writer.scratch(core.depthUnit * core.panelWidth * core.elementBytes);
    writer.addStep(run::Step::Preparation, how, {0, unitsOf(core.narrow.encoding, how.depth)}, true);
  });
}

run::Gemm describeGemm(const Product& product, run::Core core, const Blocking& blocking, bool isPacked,
                       PlanWriter& writer) {
  if (core.narrow.encodesRows())
    return describeNarrowGemm(product, core, blocking.rows, blocking.columns, isPacked, writer);
  const auto& [left, right] = product.factors;
  requestCore(core, product, std::min(core.stripRows, blocking.rows), blocking.dots, writer);
  if (core.narrow) requestEncoder(core, product, isPacked, writer);
  const bool packsLeft = !core.narrow && runInPlace(product, left) == 0;
  run::Gemm gemm{.core = core,
                 .left = describeMatrix(product, left, packsLeft ? Packs::Rows : Packs::Nothing, writer),
                 .right = describeMatrix(product, right,
                                         isPacked        ? Packs::Nothing
                                         : blocking.dots ? Packs::Rows
                                                         : Packs::Lines,
                                         writer),
                 .batches = product.count(product.batch),
                 .rows = product.count(left.axes),
                 .columns = product.count(right.axes),
                 .depth = product.count(product.depth),
                 .tileRows = blocking.rows,
                 .tileColumns = blocking.columns,
                 .blockDepth = blocking.depth,
                 .dots = blocking.dots,
                 .streams = blocking.streams,
                 .keeps = blocking.keeps};
  const int64_t strip = std::min(core.stripRows, gemm.tileRows);
  gemm.epilogue = describeEpilogue(product, strip, gemm.tileColumns, gemm.sumStride(), writer);
  // A core that finishes short rows writes them as one stream, which the hardware prefetches.
  const int64_t target = core.finishes ? gemm.epilogue.finishing.to : -1;
  if (target >= 0 && Runs(product, product.epilogue.forms[target], left.axes).step * core.elementBytes <=
                         run::kMaxStreamedRow)
    gemm.epilogue.fetched = {};
  gemm.sumsAt = writer.scratch(roundUp(gemm.tileRows, core.rowUnit) * gemm.sumStride() * core.elementBytes);
  if (packsLeft) gemm.leftAt = writer.scratch(strip * gemm.rowStride() * core.elementBytes);
  const int64_t blocks = gemm.keeps ? ceilDivide(gemm.depth, gemm.blockDepth) : 1;
  gemm.blockBytes = roundUp(gemm.tileColumns * gemm.rowStride() * core.elementBytes, 64);
  if (!isPacked && !core.narrow) gemm.rightAt = writer.scratch(gemm.blockBytes * blocks);
  return gemm;
}

run::Product describeProduct(const Product& product, const run::Core& core, bool isPacked, int threads,
                             PlanWriter& writer) {
  const Blocking blocking = chooseBlocking(product, core, isPacked, threads, writer);
  return {.gemm = describeGemm(product, core, blocking, isPacked, writer),
          .down = blocking.down,
          .across = blocking.across,
          .byRows = blocking.byRows,
          .byMatrices = blocking.byMatrices};
}

}  // namespace frit::cpu
