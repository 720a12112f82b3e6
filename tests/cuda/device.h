// cuda_tests runs these tests on the emulator, and gpu_tests on a real GPU, with FRIT_REAL_GPU defined.
#pragma once

#include <doctest/doctest.h>

#include <functional>

#include "backend/cuda/device/gpu.h"
#include "support/fixtures.h"
#include "support/kernel_forms.h"
#include "support/tensors.h"

namespace frit::test {

/// A stream on the first GPU, as a user's own CUDA code would have. Like PyTorch's, it is non-blocking.
class UserStream {
 public:
  UserStream();
  operator void*() const { return stream_; }  // NOLINT(google-explicit-constructor)

  /// Records in a CUDA graph what `work` queues.
  CUgraphExec capture(const std::function<void()>& work) const;
  void replay(CUgraphExec graph) const;

 private:
  static void* resolve(const char* name) { return cuda::driver().resolve(name); }
  FRIT_DRIVER(cuStreamCreate);
  FRIT_DRIVER(cuStreamBeginCapture);
  FRIT_DRIVER(cuStreamEndCapture);
  FRIT_DRIVER(cuGraphInstantiateWithFlags);
  FRIT_DRIVER(cuGraphLaunch);

  cuda::Gpu::Scope scope_{cuda::Gpu::at(0)};
  CUstream stream_ = nullptr;
};

inline std::vector<double> valuesOnGpu(const Tensor& tensor) { return valuesOf(tensor.to(Device::cpu())); }

/// A copy on the device that keeps the strides, and the distance from a multiple of 16 bytes.
Tensor uploadAsItLies(const Tensor& tensor, Device device = Device::cuda());

/// Runs the graph on the GPU, checks its outputs and its inputs against the interpreter's, and returns the
/// kernels' text.
std::string checkOnGpu(const Graph& graph, const std::vector<Tensor>& inputs, const Tolerance& tolerance = {},
                       Device device = Device::cuda());

}  // namespace frit::test
