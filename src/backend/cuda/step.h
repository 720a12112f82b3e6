// A plan is a list of steps, each a launch of a generated kernel or a call of a library.
#pragma once

#include <memory>
#include <vector>

#include "backend/cuda/backend.h"
#include "backend/cuda/device/gpu.h"
#include "jit/unit.h"

namespace frit::cuda {

/// The base addresses of a call: null, the workspace, and then the arguments.
constexpr int kWorkspaceBase = 1;
constexpr int kFirstArgumentBase = 2;

struct Address {
  int base = 0;
  int64_t offset = 0;  ///< In bytes.

  char* in(const uintptr_t* bases) const { return reinterpret_cast<char*>(bases[base] + offset); }
};

class Step {
 public:
  virtual ~Step() = default;
  /// Queues the work. The GPU's context is current.
  virtual void run(const uintptr_t* bases, CUstream stream) const = 0;
};

using Steps = std::vector<std::unique_ptr<Step>>;

/// A loaded kernel, which keeps its module loaded.
using Function = std::shared_ptr<CUfunc_st>;

/// `params` points to the kernel's one parameter. The GPU's context must be current.
void launch(const Function& function, const Grid& grid, const void* params, CUstream stream);

struct KernelRequest {
  KernelSource source;
  Function* loaded;  ///< Where its step wants it.
};

/// What the steps of one plan share while they are made.
class StepContext {
 public:
  /// Without a GPU the steps can be printed and compiled, but not run. `buffers` has each buffer's address.
  StepContext(const BackendJob& job, Gpu* gpu, std::vector<Address> buffers);

  Address addressOf(const Form& form, DType dtype) const;
  /// The largest power of two, up to 16, that divides the address in every call.
  int64_t alignmentOf(const Form& form, DType dtype) const;
  /// Whether the form reads a `float` argument, which is a double on the host.
  bool isScalar(const Form& form) const;

  /// A buffer in the workspace that lasts until `releaseScratch`. Forms can name it.
  int addScratch(int64_t bytes);
  bool isScratch(int buffer) const { return buffer >= std::ssize(job.schedule.buffers); }
  Address addressOf(int buffer) const { return buffers_[buffer]; }
  void releaseScratch() { scratchEnd_ = job.schedule.workspaceBytes; }
  int64_t workspaceBytes() const { return workspaceBytes_; }

  const BackendJob& job;
  Gpu* gpu;
  Steps steps;
  size_t checkingSteps = 0;  ///< No step after this many can set the flag of failure.
  std::vector<KernelRequest> requests;

 private:
  std::vector<Address> buffers_;
  int64_t scratchEnd_;
  int64_t workspaceBytes_;
};

}  // namespace frit::cuda
