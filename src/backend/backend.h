// What the runtime needs from a device.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/precision.h"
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
  Precision precision = Precision::Exact;

  /// As "aten::div (graph.ir:7): integer division by zero".
  std::string describe(const Failure& failure) const {
    return locate(file, origins, failure.origin) + ": " + failure.message;
  }
};

/// How a launch runs.
struct Method {
  const char* name = nullptr;
  const char* reason = nullptr;   ///< May be null.
  const char* counter = nullptr;  ///< What each run of it counts, if anything.
};

/// One run of one launch.
struct StepTime {
  using Clock = std::chrono::steady_clock;

  std::shared_ptr<const BackendJob> job;
  size_t launch = 0;
  Method method;
  Clock::time_point start, end;
};

/// CPU plans that this thread makes while it is set add to it, whenever they run while it is set.
inline thread_local std::vector<StepTime>* stepTimes = nullptr;

/// A flat list of launches, for one set of sizes. Many threads may run it at once.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Takes the address of each input and then of each output. Throws if a kernel's check fails.
  virtual void run(std::span<void* const> arguments, void* stream) const = 0;
  /// The size of its own tables, where that may be large.
  virtual int64_t bytes() const { return 0; }
  /// Waits for its own kernels, if others stand in for them.
  virtual void settle() const {}
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::unique_ptr<Executable> compile(const BackendJob& job) = 0;
  /// The text of the kernels that `compile` would use, without their preludes.
  virtual std::string source(const BackendJob& job) = 0;
  /// For each launch, if the back end tells.
  virtual std::vector<Method> methods(const BackendJob& /*job*/) { return {}; }
};

}  // namespace frit
