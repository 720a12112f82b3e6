#include "backend/cpu/gemm/gemm_step.h"

#include "backend/cpu/gemm/gemm.h"
#include "backend/cpu/gemm/narrow.h"
#include "backend/cpu/threads.h"

namespace frit::cpu {
namespace {

/// A product with fewer sums than this would leave most of a register tile empty.
constexpr int64_t kMinSums = 16;
/// In a batch, each matrix must take longer to multiply than to set up.
constexpr int64_t kMinProducts = 1024;
/// After more steps, such as those of a squeeze and excitation, what was prefetched has left the cache.
constexpr size_t kMaxStepsAhead = 5;

}  // namespace

void linkToPredecessor(StepList& plan) {
  const run::Step& latest = plan.steps.back();
  for (size_t back = 2; back <= std::min(plan.steps.size(), kMaxStepsAhead + 1); ++back) {
    const run::Step& earlier = plan.steps[plan.steps.size() - back];
    if (earlier.kind != run::Step::Product) continue;
    auto& product = reinterpret_cast<run::Product&>(plan.words[earlier.details]);
    if (product.gemm.rows == 1) continue;  // It keeps memory busy itself.
    product.successor = {latest.details, 1};
    product.successorTasks = latest.parallel != 0 ? latest.tasks.size() : 1;
    return;
  }
}

std::optional<Method> addGemmStep(Product product, PlanWriter& writer) {
  const auto& [left, right] = product.factors;
  const int64_t sums = product.count(left.axes) * product.count(right.axes),
                depth = product.count(product.depth);
  if (!guardsFit(product) || sums < kMinSums || (!product.batch.empty() && sums * depth < kMinProducts))
    return {};
  if (const std::optional<Method> method = addNarrowSteps(product, writer)) return method;
  orient(product, writer);
  const bool isPacked = isPackedOnce(product, writer.job.schedule) && !prefersDots(product, writer);
  // A product with a vector reuses no element of the matrix, so loops run it at the speed of memory. Ready
  // panels spare it adding up lanes, though, and may be all that is resident of the weight.
  if (left.axes.empty() && !isPacked) return {};

  const run::Core core =
      chooseCore(product, product.count(left.axes), depth, product.count(right.axes), writer);
  const bool parallel = numel(product.extents) >= kMinParallelProducts ||
                        (isPacked && writer.buffer(right.form).bytes() >= kMinFetchedBytes);
  run::Product step = describeProduct(product, core, isPacked, parallel ? threadCount() : 1, writer);
  if (isPacked) step.panels = preparePanels(product, {.core = step.gemm.core}, true, writer);
  writer.addStep(run::Step::Product, step, {0, step.gemm.batches * step.down * step.across}, parallel);
  if (isPacked && step.gemm.rows > 1) linkToPredecessor(writer.plan);
  const auto& finishing = step.gemm.epilogue.finishing;
  const bool finishes = step.gemm.core.finishes && finishing.to >= 0 && !finishing.onlyCopies();
  return Method{step.gemm.dots    ? "gemm, dots"
                : isOnTiles(core) ? "gemm, AMX"
                                  : "gemm",
                !isPacked  ? nullptr
                : finishes ? "its weights are packed once, and its epilogue runs in registers"
                           : "its weights are packed once",
                "cpu::gemm"};
}

}  // namespace frit::cpu
