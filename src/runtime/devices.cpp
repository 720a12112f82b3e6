#include "runtime/devices.h"

#include "backend/cpu/backend.h"
#include "base/error.h"
#include "base/tensor.h"

namespace frit {
namespace {

void requireCpu(Device device) {
  if (device.kind != Device::CPU) fail("cannot use {}: this build of Frit has no CUDA support", str(device));
}

}  // namespace

Devices::Devices(const Config& config)
    : config_(config), hostCompiler_(config), cpu_(cpu::makeBackend(hostCompiler_)) {}

Backend& Devices::backend(Device device, const std::string& /*arch*/) {
  requireCpu(device);
  return *cpu_;
}

bool Devices::canCompileOnCuda() { return false; }

void synchronize(Device device) { requireCpu(device); }

Tensor allocateTensor(Shape sizes, DType dtype, Device device, void* /*stream*/) {
  requireCpu(device);
  return emptyHost(std::move(sizes), dtype);
}

Tensor Tensor::empty(Shape sizes, DType dtype, Device device) {
  return allocateTensor(std::move(sizes), dtype, device, nullptr);
}

Tensor Tensor::to(Device target) const {
  if (target == device()) return *this;
  requireCpu(target);
  requireCpu(device());
  return *this;
}

}  // namespace frit
