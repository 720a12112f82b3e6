#include "jit/process.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>  // Boost.Process 1.74 uses it without including it
#include <boost/version.hpp>
#include <csignal>
#include <thread>

#include "base/error.h"

#define BOOST_POSIX_HAS_VFORK 1
#if BOOST_VERSION >= 108600
#include <boost/process/v1/args.hpp>
#include <boost/process/v1/child.hpp>
#include <boost/process/v1/exe.hpp>
#include <boost/process/v1/extend.hpp>
#include <boost/process/v1/posix.hpp>
namespace bp = boost::process::v1;
#else
#include <boost/process/args.hpp>
#include <boost/process/child.hpp>
#include <boost/process/exe.hpp>
#include <boost/process/extend.hpp>
#include <boost/process/posix.hpp>
namespace bp = boost::process;
#endif

namespace frit {
namespace {

/// Runs between vfork and exec, in the parent's memory, so it makes only system calls.
void prepareChild(const char* logPath) {
  // The parent's handlers must not run here, and clang fails if it inherits an ignored SIGCHLD.
  for (int number = 1; number < NSIG; ++number) signal(number, SIG_DFL);
  setpgid(0, 0);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  dup2(open(logPath, O_WRONLY | O_CREAT | O_TRUNC, 0600), STDOUT_FILENO);
  dup2(STDOUT_FILENO, STDERR_FILENO);
#ifdef SYS_close_range
  constexpr unsigned kCloseOnExec = 4;  // CLOSE_RANGE_CLOEXEC
  syscall(SYS_close_range, 3, ~0U, kCloseOnExec);
#endif
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

/// This process's environment, with `temporary` in place of its TMPDIR.
std::vector<char*> environmentWith(std::string& temporary) {
  std::vector<char*> variables = {temporary.data()};
  for (char** variable = environ; variable && *variable; ++variable) {
    if (!std::string_view(*variable).starts_with("TMPDIR=")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  return variables;
}

/// Keeps signals from this thread, and so from a child that has yet to reset their handlers.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_;
};

std::string describeFailure(int status) {
  if (WIFSIGNALED(status)) return fmt::format("was killed by signal {}", WTERMSIG(status));
  return WEXITSTATUS(status) == 0 ? "" : fmt::format("exited with status {}", WEXITSTATUS(status));
}

}  // namespace

Process::Process(const Command& command, const ScratchFolder& scratch, std::chrono::milliseconds timeLimit)
    : logPath_(scratch.file("log")), deadline_(std::chrono::steady_clock::now() + timeLimit) {
  std::string temporary = "TMPDIR=" + scratch.path();
  std::vector<char*> environment = environmentWith(temporary);
  const auto setUp = [&](auto& executor) {
    id_ = getpid();  // Boost does not tell the parent which child to reap when exec fails
    executor.env = environment.data();
    prepareChild(logPath_.c_str());
  };

  const BlockedSignals blocked;
  std::error_code error;
  bp::child child(bp::exe = command[0], bp::args = Command(command.begin() + 1, command.end()),
                  bp::posix::use_vfork, bp::extend::on_exec_setup = setUp, error);
  child.detach();  // Boost's waiting replaces the SIGCHLD handler, and confuses signals with exit statuses
  if (error) {
    failure_ = "could not start: " + error.message();
    if (id_ != 0) waitpid(std::exchange(id_, 0), nullptr, 0);
  } else {
    id_ = child.id();
  }
}

ProcessResult Process::wait() {
  while (id_ != 0) {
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
  return {failure_, readWholeFile(logPath_)};
}

void Process::killGroup() {
  if (id_ == 0) return;
  kill(-id_, SIGKILL);
  while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) continue;
  id_ = 0;
}

}  // namespace frit
