// Runs another program without disturbing this one: no signal handler, no pipe, no copy of its memory.
#pragma once

#include <chrono>
#include <string>

#include "jit/command.h"
#include "jit/files.h"

namespace frit {

/// Far longer than any compile should take, and short enough that a hung one does not hold a server for good.
constexpr std::chrono::milliseconds kProcessTimeLimit = std::chrono::minutes(5);

struct ProcessResult {
  /// Such as "exited with status 1". Empty after success, and also where this process ignores SIGCHLD and so
  /// cannot know: check what the program made as well.
  std::string failure;
  std::string output;  ///< Its stdout and stderr.
};

/// A running program, in a process group of its own.
class Process {
 public:
  /// The first word is an absolute path. The program's output and temporary files go into `scratch`.
  Process(const Command& command, const ScratchFolder& scratch,
          std::chrono::milliseconds timeLimit = kProcessTimeLimit);
  Process(const Process&) = delete;
  ~Process() { killGroup(); }

  ProcessResult wait();
  /// Waits no longer than that.
  bool endsWithin(std::chrono::milliseconds time);

 private:
  void killGroup();

  std::string logPath_;
  std::chrono::steady_clock::time_point deadline_;
  int id_ = 0;  ///< 0 when nothing is left to wait for.
  std::string failure_;
};

}  // namespace frit
