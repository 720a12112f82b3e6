// What the runtime needs from a device.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "fuse/schedule.h"

namespace frit {

struct ArgumentFacts {
  bool isScalar = false;  ///< Its address is that of a double on the host, whatever the device.
  bool isAligned =
      false;  ///< Its address is a multiple of 16 in every call of the plan. Never set on the CPU.
};

/// All that a back end makes a plan from.
struct BackendJob {
  Schedule schedule;
  Device device;
  std::vector<ArgumentFacts> arguments;
  std::string file;
  std::vector<Origin> origins;

  /// As "aten::div (graph.ir:7): integer division by zero".
  std::string describe(const Failure& failure) const {
    return locate(file, origins, failure.origin) + ": " + failure.message;
  }
};

/// A flat list of launches, for one set of sizes. Many threads may run it at once.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Takes the address of each input and then of each output. Throws if a kernel's check fails.
  virtual void run(std::span<void* const> arguments, void* stream) const = 0;
  /// The size of its own tables, where that may be large.
  virtual int64_t bytes() const { return 0; }
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::unique_ptr<Executable> compile(const BackendJob& job) = 0;
  /// The text of the kernels that `compile` would use, without their preludes.
  virtual std::string source(const BackendJob& job) = 0;
};

}  // namespace frit
