// Work that goes on while calls do. The process finishes it before it exits, so that its kernels reach the
// disk.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <memory>

namespace frit {

/// Copies stand for the same task.
class BackgroundTask {
 public:
  /// Runs `work` on a thread of its own, which takes no signals. It must not throw.
  explicit BackgroundTask(std::function<void()> work);

  /// False in a forked child, which lacks the thread.
  bool isRunning() const;
  /// Never true in a child that was forked meanwhile.
  bool isDone() const { return *isDone_; }
  void wait() const;

 private:
  pid_t process_;
  std::shared_ptr<std::atomic<bool>> isDone_;
};

}  // namespace frit
