#include "backend/cpu/gemm/gemm_step.h"

#include "backend/cpu/gemm/gemm.h"
#include "backend/cpu/threads.h"

namespace frit::cpu {
namespace {

/// A product with fewer sums than this would leave most of a register tile empty.
constexpr int64_t kMinSums = 16;
/// In a batch, each matrix must take longer to multiply than to set up.
constexpr int64_t kMinProducts = 1024;

}  // namespace

std::optional<Method> addGemmStep(Product product, PlanWriter& writer) {
  const auto& [left, right] = product.factors;
  const int64_t sums = product.count(left.axes) * product.count(right.axes),
                depth = product.count(product.depth);
  if (!guardsFit(product) || sums < kMinSums || (!product.batch.empty() && sums * depth < kMinProducts))
    return {};
  orient(product, writer);
  const bool isPacked = isPackedOnce(product, writer.job.schedule) && !prefersDots(product, writer);
  // A product with a vector reuses no element of the matrix, so loops run it at the speed of memory. It comes
  // here only to share the panels of other sizes, which may be all that is resident of the weight.
  if (left.axes.empty() && (!isPacked || writer.buffer(right.form).bytes() < kMinFetchedBytes)) return {};

  const run::Core core =
      chooseCore(product, product.count(left.axes), depth, product.count(right.axes), writer);
  const bool parallel = numel(product.extents) >= kMinParallelProducts ||
                        (isPacked && writer.buffer(right.form).bytes() >= kMinFetchedBytes);
  const Blocking blocking = chooseBlocking(product, core, isPacked, parallel ? threadCount() : 1, writer);
  run::Product step{.gemm = describeGemm(product, core, blocking, isPacked, writer),
                    .byRows = blocking.byRows};
  if (isPacked) step.panels = preparePanels(product, {.core = step.gemm.core}, true, writer);
  step.down = ceilDivide(step.gemm.rows, blocking.rows);
  step.across = ceilDivide(step.gemm.columns, blocking.columns);
  writer.addStep(run::Step::Product, step, {0, step.gemm.batches * step.down * step.across}, parallel);
  return Method{blocking.dots     ? "gemm, dots"
                : isOnTiles(core) ? "gemm, AMX"
                                  : "gemm",
                isPacked ? "its weights are packed once" : nullptr, "cpu::gemm"};
}

}  // namespace frit::cpu
