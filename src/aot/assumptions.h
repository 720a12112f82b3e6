// What makes a thread plan exactly as a library's build did, in any process and on any machine.
#pragma once

#include <utility>

#include "backend/cpu/machine.h"
#include "base/mapping.h"

namespace frit::aot {

/// They hold while it lives.
class Assumptions {
 public:
  explicit Assumptions(const cpu::Machine* machine, std::span<const char> weights = builtWeights)
      : machine_(std::exchange(cpu::assumedMachine, machine)),
        weights_(std::exchange(builtWeights, weights)) {}
  Assumptions(const Assumptions&) = delete;
  Assumptions& operator=(const Assumptions&) = delete;
  ~Assumptions() {
    cpu::assumedMachine = machine_;
    builtWeights = weights_;
  }

 private:
  const cpu::Machine* machine_;
  std::span<const char> weights_;
};

}  // namespace frit::aot
