#include "jit/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>
#include <thread>

#include "base/error.h"

namespace frit {
namespace {

/// This process's environment, with `temporary` in place of its TMPDIR.
std::vector<char*> environmentWith(std::string& temporary) {
  std::vector<char*> variables = {temporary.data()};
  for (char** variable = environ; variable && *variable; ++variable) {
    if (!std::string_view(*variable).starts_with("TMPDIR=")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  return variables;
}

/// Returns 0 or an errno.
int spawn(pid_t& child, Command command, char* const* environment, const std::string& logPath) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, logPath.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                   0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
#if __GLIBC_PREREQ(2, 34)
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
#endif

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  sigset_t signals;
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);  // clang fails if it inherits an ignored SIGCHLD
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);

  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const int error = posix_spawn(&child, arguments[0], &files, &attributes, arguments.data(), environment);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

std::string describeFailure(int status) {
  if (WIFSIGNALED(status)) return fmt::format("was killed by signal {}", WTERMSIG(status));
  return WEXITSTATUS(status) == 0 ? "" : fmt::format("exited with status {}", WEXITSTATUS(status));
}

}  // namespace

Process::Process(const Command& command, const ScratchFolder& scratch, std::chrono::milliseconds timeLimit)
    : logPath_(scratch.file("log")), deadline_(std::chrono::steady_clock::now() + timeLimit) {
  std::string temporary = "TMPDIR=" + scratch.path();
  if (const int error = spawn(id_, command, environmentWith(temporary).data(), logPath_)) {
    id_ = 0;
    failure_ = "could not start: " + std::generic_category().message(error);
  }
}

ProcessResult Process::wait() {
  while (!endsWithin(kProcessTimeLimit)) continue;
  return {failure_, readWholeFile(logPath_)};
}

bool Process::endsWithin(std::chrono::milliseconds time) {
  const auto end = std::chrono::steady_clock::now() + time;
  while (id_ != 0 && std::chrono::steady_clock::now() < end) {
    int status = 0;
    if (waitpid(id_, &status, WNOHANG) != 0) {
      id_ = 0;
      failure_ = describeFailure(status);
    } else if (std::chrono::steady_clock::now() > deadline_) {
      killGroup();
      failure_ = "ran past its time limit";
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  }
  return id_ == 0;
}

void Process::killGroup() {
  if (id_ == 0) return;
  kill(-id_, SIGKILL);
  while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) continue;
  id_ = 0;
}

}  // namespace frit
