// The memory of calls. Plans share it, and it goes back to the system with the last plan that needs so much.
#pragma once

#include <cstdint>
#include <memory>

namespace frit::cpu {

/// While it lives, a block of this size is worth keeping between calls.
class WorkspaceNeed {
 public:
  explicit WorkspaceNeed(int64_t bytes);
  WorkspaceNeed(const WorkspaceNeed&) = delete;
  WorkspaceNeed& operator=(const WorkspaceNeed&) = delete;
  ~WorkspaceNeed();

  const int64_t bytes;
};

/// A block that one call has to itself. It starts on a cache line.
class Workspace {
 public:
  explicit Workspace(int64_t bytes);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  char* data() const { return static_cast<char*>(memory_.get()); }

 private:
  std::shared_ptr<void> memory_;
  int64_t bytes_ = 0;
};

}  // namespace frit::cpu
