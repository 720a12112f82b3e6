#include "runtime/control/interrupt.h"

#include <frit/compiler.h>

#include <atomic>
#include <chrono>

namespace frit {
namespace {

/// Prompt for a person, and long beside the 5 ms that Python's check may wait for its lock.
constexpr std::chrono::milliseconds kInterruptPeriod{100};

std::atomic<void (*)()> interruptCheck = nullptr;

}  // namespace

void setInterruptCheck(void (*check)()) { interruptCheck = check; }

void pollInterrupt() {
  const auto check = interruptCheck.load(std::memory_order_relaxed);
  if (check == nullptr) return;
  thread_local auto last = std::chrono::steady_clock::now();
  const auto now = std::chrono::steady_clock::now();
  if (now - last < kInterruptPeriod) return;
  last = now;
  check();
}

}  // namespace frit
