#include "jit/background.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <system_error>
#include <thread>
#include <utility>

namespace frit {
namespace {

/// Waiting polls, as a lock or a condition could be held by a thread that a forked child lacks.
constexpr std::chrono::milliseconds kPollingPeriod(1);

std::atomic<int> runningTasks = 0;

void waitForAllTasks() {
  while (runningTasks > 0) std::this_thread::sleep_for(kPollingPeriod);
}

}  // namespace

BackgroundTask::BackgroundTask(std::function<void()> work)
    : process_(getpid()), isDone_(std::make_shared<std::atomic<bool>>(false)) {
  [[maybe_unused]] static const int hooks =
      std::atexit(waitForAllTasks) + pthread_atfork(nullptr, nullptr, [] { runningTasks = 0; });
  const auto finish = [isDone = isDone_] {
    *isDone = true;
    --runningTasks;
  };
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  ++runningTasks;
  try {
    std::thread([finish, work = std::move(work)]() mutable {
      std::exchange(work, nullptr)();
      finish();
    }).detach();
  } catch (const std::system_error&) {  // with no thread to be had, the work is left undone
    finish();
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

bool BackgroundTask::isRunning() const { return !*isDone_ && process_ == getpid(); }

void BackgroundTask::wait() const {
  while (isRunning()) std::this_thread::sleep_for(kPollingPeriod);
}

}  // namespace frit
