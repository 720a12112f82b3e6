#include "runtime/devices.h"

#include <cstring>

#include "backend/cpu/backend.h"
#include "backend/cuda/backend.h"
#include "base/error.h"
#include "base/tensor.h"

namespace frit {

Devices::Devices(const Config& config)
    : config_(config),
      hostCompiler_(std::make_shared<HostCompiler>(config)),
      cpu_(cpu::makeBackend(*hostCompiler_)) {}

Backend& Devices::backend(Device device, const std::string& arch) {
  if (device.kind == Device::CPU) return *cpu_;
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Backend>& made = cuda_[{device.index, arch}];
  if (!made)
    made = arch.empty() ? cuda::makeBackend(config_, device.index) : cuda::makeOfflineBackend(config_, arch);
  return *made;
}

std::unique_ptr<Executable> Devices::compile(const BackendJob& job) {
  try {
    if (job.device.kind != Device::CPU || mayCompile()) return backend(job.device).compile(job);
  } catch (const CompilerMissing&) {  // NOLINT(bugprone-empty-catch): the warning follows
  }
  warnOnce(hostCompiler_->whyUnavailable());
  return nullptr;
}

bool Devices::canCompileOnCuda() {
  try {
    backend(Device::cuda());
    return true;
  } catch (const Error&) {
    return false;
  }
}

void synchronize(Device device) {
  if (device.kind == Device::CUDA) cuda::synchronize(device.index);
}

Tensor Queue::allocate(Shape sizes, DType dtype) const {
  if (device.kind == Device::CPU) return emptyHost(std::move(sizes), dtype);
  return cuda::allocate(std::move(sizes), dtype, device.index, stream);
}

void Queue::copy(void* to, const void* from, int64_t bytes) const {
  if (bytes == 0) return;
  device.kind == Device::CPU ? void(std::memcpy(to, from, bytes))
                             : cuda::copy(to, from, bytes, device.index, stream);
}

void Queue::clear(void* to, int64_t bytes) const {
  if (bytes == 0) return;
  device.kind == Device::CPU ? void(std::memset(to, 0, bytes)) : cuda::clear(to, bytes, device.index, stream);
}

void Queue::writeWord(void* to, int64_t word) const {
  device.kind == Device::CPU ? copy(to, &word, sizeof(word))
                             : cuda::writeWord(to, word, device.index, stream);
}

Tensor Tensor::empty(Shape sizes, DType dtype, Device device) {
  if (device.kind == Device::CPU) return emptyHost(std::move(sizes), dtype);
  return cuda::allocate(std::move(sizes), dtype, device.index, std::nullopt);
}

Tensor Tensor::to(Device target) const {
  if (target == device()) return *this;
  const Tensor onHost = device().kind == Device::CPU ? *this : cuda::download(*this);
  return target.kind == Device::CPU ? onHost : cuda::upload(onHost, target.index);
}

}  // namespace frit
