#include "backend/cpu/gemm/gemm_step.h"

#include <mutex>
#include <unordered_map>

#include "backend/cpu/conv/winograd_step.h"
#include "backend/cpu/gemm/gemm.h"
#include "backend/cpu/threads.h"
#include "base/brief_mutex.h"
#include "base/counters.h"
#include "base/tensor.h"

namespace frit::cpu {
namespace {

/// A product with fewer sums than this would leave most of a register tile empty.
constexpr int64_t kMinSums = 16;
/// In a batch, each matrix must take longer to multiply than to set up.
constexpr int64_t kMinProducts = 1024;

/// The panels of a constant right matrix. The first call that needs them packs them.
struct ConstantPanels {
  std::once_flag packed;
  std::shared_ptr<void> memory;
};

/// Plans for other sizes find the same panels, for as long as any plan holds them.
std::shared_ptr<ConstantPanels> sharedPanels(const Digest& key) {
  static BriefMutex mutex;
  static std::unordered_map<Digest, std::weak_ptr<ConstantPanels>, DigestHash> known;
  const std::lock_guard lock(mutex);
  std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<ConstantPanels> panels = known[key].lock();
  if (!panels) known[key] = panels = std::make_shared<ConstantPanels>();
  return panels;
}

/// Null unless the right matrix is a constant that is worth a second copy. Where packing only copies lines or
/// widens halves, it costs little more than reading the copy would.
std::shared_ptr<ConstantPanels> findPanels(const Product& product, const Blocking& blocking,
                                           const Schedule& schedule) {
  const Factor& right = product.factors[1];
  const Buffer& buffer = schedule.buffers[right.form.buffer];
  if (!buffer.tensor || blocking.dots || !right.guards.empty() || right.dtype != product.dtype ||
      packMethod(product, right, false, blocking.lanes) == PackMethod::Consecutive) {
    return nullptr;
  }
  // A live plan keeps its constants alive, so no other tensor can have this address.
  std::vector<int64_t> words{reinterpret_cast<intptr_t>(buffer.tensor->data()), right.form.offset,
                             blocking.panelWidth, blocking.depth};
  for (const AxisList& axes : {product.batch, right.axes, product.depth}) {
    words.push_back(std::ssize(axes));
    for (const int axis : axes) words.insert(words.end(), {product.extents[axis], right.form.strides[axis]});
  }
  return sharedPanels(digestOf(buffer.content.hex() + digestOf(words).hex()));
}

class GemmStep : public Step {
 public:
  GemmStep(const Product& product, bool parallel, StepContext& context)
      : gemm_(product, chooseBlocking(product, context.target, parallel ? threadCount() : 1), context),
        panels_(findPanels(product, gemm_.blocking, context.job.schedule)),
        parallel_(parallel) {}

  void run(char* const* bases) const override {
    static Counter& products = counter("cpu::gemm");
    products.fetch_add(1, std::memory_order_relaxed);
    if (panels_) std::call_once(panels_->packed, [&] { packConstant(bases); });
    const Blocking& blocking = gemm_.blocking;
    const int64_t down = ceilDivide(gemm_.rows.size(), blocking.rows);
    const int64_t across = ceilDivide(gemm_.columns.size(), blocking.columns);
    parallelFor(gemm_.batches * down * across, parallel_, [&](int64_t begin, int64_t end) {
      const auto tileOf = [&](int64_t task) {
        const int64_t batch = task / down / across;
        return Gemm::Tile{batch, evenPart(gemm_.rows.size(), kTileRows, task % down, down),
                          evenPart(gemm_.columns.size(), blocking.panelWidth, task / down % across, across),
                          panelsOf(batch), task > begin && task % down > 0};
      };
      char* const scratch = threadTiles(gemm_.scratchBytes());
      for (int64_t task = begin; task < end; ++task) {
        FetchList next;
        if (task + 1 < end) gemm_.listBlock(bases, tileOf(task + 1), 0, next);
        gemm_.computeTile(bases, tileOf(task), next, scratch);
      }
    });
  }

 private:
  char* panelsOf(int64_t batch) const {
    return panels_ ? static_cast<char*>(panels_->memory.get()) + batch * gemm_.panelBytes() : nullptr;
  }

  void packConstant(char* const* bases) const {
    ++counter("weights_packed");
    panels_->memory = allocateHost(gemm_.batches * gemm_.panelBytes());
    for (int64_t batch = 0; batch < gemm_.batches; ++batch) gemm_.packRight(bases, batch, panelsOf(batch));
  }

  Gemm gemm_;
  std::shared_ptr<ConstantPanels> panels_;
  bool parallel_;
};

}  // namespace

std::unique_ptr<Step> makeGemmStep(const FusedKernel& kernel, StepContext& context) {
  std::optional<Product> product = asProduct(kernel);
  if (!product || kernel.parallelSize() / product->count(product->batch) < kMinSums) return nullptr;
  if (!product->batch.empty() && numel(kernel.extents) / product->count(product->batch) < kMinProducts)
    return nullptr;
  if (auto step = makeWinogradStep(*product, context)) return step;
  orient(*product, context.target);
  return std::make_unique<GemmStep>(*product, numel(kernel.extents) >= kMinParallelProducts, context);
}

}  // namespace frit::cpu
