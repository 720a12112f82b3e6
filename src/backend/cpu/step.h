// One entry in the list of launches that a CPU plan runs.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "jit/host_compiler.h"

namespace frit::cpu {

/// A kernel that a step calls. The back end fills in `loaded`, and prints the source only if no cache has it.
struct KernelRequest {
  Digest key;
  std::function<KernelSource()> print;
  LoadedKernel* loaded;
};

/// What the steps of one plan are made from, and what they ask for.
struct StepContext {
  const BackendJob& job;
  const HostTarget& target;
  std::vector<KernelRequest> requests;
  /// The most that any step needs after the schedule's own workspace.
  int64_t extraWorkspaceBytes = 0;
};

class Step {
 public:
  virtual ~Step() = default;
  /// `bases` is laid out as templates/cpu/params.h says.
  virtual void run(char* const* bases) const = 0;
};

}  // namespace frit::cpu
