#include "backend/cpu/workspace.h"

#include <mutex>
#include <set>
#include <vector>

#include "base/brief_mutex.h"
#include "base/tensor.h"

namespace frit::cpu {
namespace {

/// Blocks are never smaller, and are kept whatever the plans need, so that small plans share one.
constexpr int64_t kSmallBlock = 1 << 20;

struct BlockPool {
  BriefMutex mutex;
  std::multiset<int64_t> needs;
  std::vector<std::pair<std::shared_ptr<void>, int64_t>>
      idle;  ///< The latest, which is the warmest, is last.
};

BlockPool& blockPool() {
  static auto* pool = new BlockPool;  // never destroyed: other threads may run during exit
  return *pool;
}

}  // namespace

WorkspaceNeed::WorkspaceNeed(int64_t bytes) : bytes(bytes) {
  if (bytes <= kSmallBlock) return;
  const std::lock_guard lock(blockPool().mutex);
  blockPool().needs.insert(bytes);
}

WorkspaceNeed::~WorkspaceNeed() {
  if (bytes <= kSmallBlock) return;
  BlockPool& pool = blockPool();
  const std::lock_guard lock(pool.mutex);
  pool.needs.erase(pool.needs.find(bytes));
  const int64_t most = pool.needs.empty() ? kSmallBlock : *pool.needs.rbegin();
  std::erase_if(pool.idle, [&](const auto& block) { return block.second > most; });
}

Workspace::Workspace(int64_t bytes) {
  if (bytes == 0) return;
  BlockPool& pool = blockPool();
  if (const std::lock_guard lock(pool.mutex); !pool.idle.empty()) {
    std::tie(memory_, bytes_) = std::move(pool.idle.back());
    pool.idle.pop_back();
  }
  if (bytes_ >= bytes) return;
  memory_.reset();
  memory_ = allocateLasting(bytes_ = std::max(bytes, kSmallBlock));
}

Workspace::~Workspace() {
  if (!memory_) return;
  const std::lock_guard lock(blockPool().mutex);
  blockPool().idle.emplace_back(std::move(memory_), bytes_);
}

}  // namespace frit::cpu
