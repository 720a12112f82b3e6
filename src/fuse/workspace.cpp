#include "fuse/workspace.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace frit {
namespace {

/// Hands out ranges of the workspace, first fit.
class Arena {
 public:
  int64_t allocate(int64_t bytes) {
    auto gap = std::ranges::find_if(gaps_, [&](const auto& entry) { return entry.second >= bytes; });
    if (gap == gaps_.end()) {
      // Grow, starting from a gap at the very end if there is one.
      const bool endsFree = !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_;
      gap = endsFree ? std::prev(gaps_.end()) : gaps_.emplace(size_, 0).first;
      size_ = gap->first + (gap->second = bytes);
      if (size_ > kMaxElements * 64) fail("the graph's intermediate values need more than 2^54 bytes");
    }
    const auto [offset, length] = *gap;
    gaps_.erase(gap);
    if (length > bytes) gaps_.emplace(offset + bytes, length - bytes);
    return offset;
  }

  void release(int64_t offset, int64_t bytes) {
    if (const auto next = gaps_.extract(offset + bytes)) bytes += next.mapped();
    const auto after = gaps_.lower_bound(offset);
    if (after != gaps_.begin() && std::prev(after)->first + std::prev(after)->second == offset) {
      std::prev(after)->second += bytes;
    } else {
      gaps_.emplace(offset, bytes);
    }
  }

  int64_t size() const { return size_; }

 private:
  std::map<int64_t, int64_t> gaps_;  ///< From offset to length.
  int64_t size_ = 0;
};

/// Whether all that a kernel does with two buffers is to read an element of one, and then write that element
/// of the other.
bool canOverwrite(const FusedKernel& kernel, int old, int fresh) {
  const bool isMap = kernel.kind == FusedKernel::Kind::Plain && kernel.parallelAxes == kernel.extents.size();
  if (!isMap && kernel.kind != FusedKernel::Kind::Contraction) return false;
  const Instruction* first = nullptr;
  return std::ranges::all_of(kernel.code, [&](const Instruction& access) {
    if (!access.isAccess()) return true;
    const Form& form = kernel.forms[access.slot];
    if (form.buffer != old && form.buffer != fresh) return true;
    if (first == nullptr) first = &access;
    const Form& other = kernel.forms[first->slot];
    return access.op == (form.buffer == old ? Op::Load : Op::Store) && access.isPlainAccess() &&
           !access.inLoop && access.dtype == first->dtype && form.offset == other.offset &&
           form.strides == other.strides && kernel.footprint(form) == kernel.parallelSize();
  });
}

}  // namespace

void shareWorkspace(Schedule& schedule, bool overwrites) {
  std::vector<Buffer>& buffers = schedule.buffers;
  const auto forEachBuffer = [&](Launch launch, const auto& visit) {
    for (const FusedKernel& kernel : launch) {
      for (const Form& form : kernel.forms) {
        if (form.buffer >= 0 && buffers[form.buffer].kind == Buffer::Kind::Workspace) visit(form.buffer);
      }
    }
  };
  const std::vector<Launch> launches = schedule.launches();
  std::vector<const Launch*> lastUser(buffers.size());
  for (const Launch& launch : launches)
    forEachBuffer(launch, [&](int buffer) { lastUser[buffer] = &launch; });

  Arena arena;
  std::vector<bool> live(buffers.size()), isSpent(buffers.size());
  const auto padded = [&](int buffer) { return roundUp(buffers[buffer].bytes(), kWorkspaceAlignment); };
  for (const Launch& launch : launches) {
    forEachBuffer(launch, [&](int buffer) {
      if (live[buffer] || isSpent[buffer] || padded(buffer) == 0) return;
      int donor = -1;
      forEachBuffer(launch, [&](int old) {
        if (overwrites && live[old] && lastUser[old] == &launch && padded(old) == padded(buffer) &&
            launch.size() == 1 && canOverwrite(launch[0], old, buffer))
          donor = old;
      });
      buffers[buffer].offset = donor >= 0 ? buffers[donor].offset : arena.allocate(padded(buffer));
      live[buffer] = true;
      if (donor >= 0) live[donor] = false, isSpent[donor] = true;
    });
    forEachBuffer(launch, [&](int buffer) {
      if (!live[buffer] || lastUser[buffer] != &launch) return;
      arena.release(buffers[buffer].offset, padded(buffer));
      live[buffer] = false;
    });
  }
  schedule.workspaceBytes = arena.size();
}

}  // namespace frit
