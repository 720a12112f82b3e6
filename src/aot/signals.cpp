#include "aot/signals.h"

#include <frit/compiler.h>

#include <atomic>
#include <stdexcept>

namespace frit::aot {
namespace {

std::atomic<int> pendingSignal = 0;

}  // namespace

SignalsHeld::SignalsHeld() {
  for (size_t k = 0; k < kSignals.size(); ++k) {
    before_[k] = std::signal(kSignals[k], [](int number) { pendingSignal = number; });
    if (before_[k] == SIG_IGN) std::signal(kSignals[k], SIG_IGN);
  }
  setInterruptCheck(check);
}

SignalsHeld::~SignalsHeld() {
  setInterruptCheck(nullptr);
  for (size_t k = 0; k < kSignals.size(); ++k) std::signal(kSignals[k], before_[k]);
  if (const int number = pendingSignal.exchange(0)) std::raise(number);
}

void SignalsHeld::check() {
  if (pendingSignal != 0) throw std::runtime_error("the build was interrupted");
}

}  // namespace frit::aot
