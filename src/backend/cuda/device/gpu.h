// One GPU: its context, its memory, and the flag through which kernels report failed checks.
#pragma once

#include <frit/tensor.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "backend/cuda/device/driver.h"

namespace frit::cuda {

/// The number of the capture that work on this stream would join, or would break. The stream's context must
/// be current.
std::optional<uint64_t> captureOf(CUstream stream);

/// All members may be called from any thread, whichever context is current there.
class Gpu {
 public:
  /// It lasts as long as the process. Fails if there is no such GPU.
  static Gpu& at(int index);

  /// Makes the GPU's primary context current, and afterwards restores the caller's. It never throws, so that
  /// destructors can use it: if it fails, so does the next call of the driver.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    CUcontext previous_ = nullptr;
    bool switched_;
  };

  int index() const { return index_; }
  int arch() const { return arch_; }
  std::string name() const;

  /// Memory for use on any stream. Releasing it waits for the GPU.
  std::shared_ptr<void> allocate(int64_t bytes) const;
  /// Memory from the pool or the calling framework, which is taken and given back in the order of `stream`,
  /// without waiting.
  std::shared_ptr<void> allocate(int64_t bytes, CUstream stream) const;
  /// Copies keep their strides.
  Tensor upload(const Tensor& tensor) const;
  Tensor download(const Tensor& tensor);

  /// Waits for all streams, and then reports a failure.
  void synchronize();
  /// The number that a kernel writes at `failureFlag` to fail with this message.
  int failureCode(const std::string& message);
  CUdeviceptr failureFlag() const { return flagOnDevice_; }
  /// Throws, once, if a kernel has set the flag by now. It does not wait.
  void reportFailure();

 private:
  explicit Gpu(int index);
  void checkAllocation(CUresult result, int64_t bytes) const;
  /// Gives back what was released on this stream while it was being captured. Without one: on any stream,
  /// all of which must be idle.
  void freePostponed(std::optional<CUstream> stream) const;

  int index_;
  int arch_ = 0;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUmemoryPool pool_ = nullptr;  ///< Null if the GPU has no pools.
  int* flag_ = nullptr;          ///< In host memory that the GPU can write.
  CUdeviceptr flagOnDevice_ = 0;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<CUdeviceptr, CUstream>> postponed_;
  std::unordered_map<std::string, int> codes_;
  std::vector<std::string> messages_;  ///< Code 1 is the first.
};

}  // namespace frit::cuda
