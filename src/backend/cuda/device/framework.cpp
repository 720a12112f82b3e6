#include "backend/cuda/device/framework.h"

#include <utility>

namespace frit::cuda {
namespace {

class FrameworkCall {
 public:
  static inline thread_local FrameworkCall* current = nullptr;

  explicit FrameworkCall(const Allocator& allocator)
      : allocator(allocator), outer_(std::exchange(current, this)) {}
  FrameworkCall(const FrameworkCall&) = delete;
  ~FrameworkCall() {
    current = outer_;
    if (checked_ != nullptr) driver().cuEventDestroy(checked_);
  }

  void noteChecks(Gpu& gpu, CUstream stream) {
    if (gpu_ != nullptr && gpu_ != &gpu) return;  // of a call that a custom op's lowering makes
    gpu_ = &gpu;
    if (checked_ == nullptr)
      driver().check(driver().cuEventCreate(&checked_, CU_EVENT_DISABLE_TIMING), "make an event");
    driver().check(driver().cuEventRecord(checked_, stream), "record an event");
  }

  /// The kernels after the last check, which in most models are nearly all, keep the GPU busy meanwhile.
  void awaitChecks() {
    if (checked_ == nullptr) return;
    const Gpu::Scope scope(*gpu_);
    driver().check(driver().cuEventSynchronize(checked_), "finish the GPU's work");
    gpu_->reportFailure();
  }

  const Allocator& allocator;

 private:
  FrameworkCall* outer_;
  Gpu* gpu_ = nullptr;
  CUevent checked_ = nullptr;
};

}  // namespace

const Allocator* frameworkAllocator() {
  const FrameworkCall* call = FrameworkCall::current;
  return call != nullptr && call->allocator ? &call->allocator : nullptr;
}

void noteChecks(Gpu& gpu, CUstream stream) {
  if (FrameworkCall::current != nullptr && !captureOf(stream))
    FrameworkCall::current->noteChecks(gpu, stream);
}

void callForFramework(const Allocator& allocator, const std::function<void()>& call) {
  FrameworkCall framework(allocator);
  call();
  framework.awaitChecks();
}

}  // namespace frit::cuda
