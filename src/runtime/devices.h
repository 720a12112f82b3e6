// The back ends that the fusions of one FusionCompiler share.
#pragma once

#include <frit/compiler.h>

#include <map>
#include <mutex>

#include "backend/backend.h"
#include "jit/host_compiler.h"

namespace frit {

/// Folded constants that outlast their plans, as those of a built library do.
class ConstantStore {
 public:
  virtual ~ConstantStore() = default;
  /// By the digest of its stage. Null if it must be computed.
  virtual std::shared_ptr<const Tensor> find(const Digest& stage) = 0;
  /// Told of each constant that a plan reads.
  virtual void note(const Digest& /*stage*/, const std::shared_ptr<const Tensor>& /*value*/) {}
};

class Devices {
 public:
  explicit Devices(const Config& config);
  /// With no compiler: `cpu` has the kernels of a built library, or collects them for one.
  Devices(std::unique_ptr<Backend> cpu, ConstantStore* constants)
      : constants(constants), cpu_(std::move(cpu)) {}

  const Config& config() const { return config_; }
  const HostCompiler& hostCompiler() const { return *hostCompiler_; }
  /// Whether `compile` has a chance on the CPU.
  bool mayCompile() const { return !hostCompiler_ || hostCompiler_->mayLoad(); }
  /// Fails if the device cannot be used. With `arch`, such as "sm_90", a CUDA back end needs no GPU, and
  /// serves only to print and compile.
  Backend& backend(Device device, const std::string& arch = "");
  /// Null, after a warning, if the host has no compiler and its cache lacks one of the kernels.
  std::unique_ptr<Executable> compile(const BackendJob& job);
  bool canCompileOnCuda();

  ConstantStore* const constants = nullptr;

 private:
  Config config_;
  std::shared_ptr<HostCompiler> hostCompiler_;
  std::unique_ptr<Backend> cpu_;
  std::mutex mutex_;
  std::map<std::pair<int, std::string>, std::unique_ptr<Backend>> cuda_;  ///< By index and `arch`.
};

/// Waits for a device's work, and throws if a kernel's check has failed.
void synchronize(Device device);

/// Where a call's work goes. The CPU does it at once, and a GPU in the order of the stream.
struct Queue {
  Device device;
  void* stream = nullptr;

  /// An owning, contiguous tensor.
  Tensor allocate(Shape sizes, DType dtype) const;
  void copy(void* to, const void* from, int64_t bytes) const;
  void clear(void* to, int64_t bytes) const;
  void writeWord(void* to, int64_t word) const;
};

}  // namespace frit
