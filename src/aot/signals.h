// Lets an interrupted build stop its compilers and remove its files before the process ends.
#pragma once

#include <array>
#include <csignal>

namespace frit::aot {

/// While it lives, a signal that would end the process waits.
class SignalsHeld {
 public:
  SignalsHeld();
  SignalsHeld(const SignalsHeld&) = delete;
  ~SignalsHeld();

  /// Throws if a signal waits. What it throws is no Error, so nothing takes it for a refusal.
  static void check();

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXFSZ};
  std::array<void (*)(int), kSignals.size()> before_{};
};

}  // namespace frit::aot
