#include "backend/cuda/device/driver.h"

#include "base/error.h"

namespace frit::cuda {

Driver::Driver() {
  check(cuInit(0), "start the CUDA driver");
  check(cuDriverGetVersion(&version), "read the CUDA driver's version");
  check(cuDeviceGetCount(&deviceCount), "count the GPUs");
}

void* Driver::resolve(const char* name) const {
  // A fixed version keeps the signatures as they are declared: in CUDA 13, cuCtxSynchronize gains a
  // parameter.
  constexpr int kInterfaceVersion = 12000;
  const auto find = reinterpret_cast<decltype(&::cuGetProcAddress)>(library.symbol("cuGetProcAddress_v2"));
  void* function = nullptr;
  find(name, &function, kInterfaceVersion, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  if (function == nullptr) fail("cannot use CUDA: the driver lacks {}; CUDA 12 or later is needed", name);
  return function;
}

void Driver::check(CUresult result, const char* action) const {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  fail("cannot {}: {} (CUDA error {})", action, text != nullptr ? text : "unknown", static_cast<int>(result));
}

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

}  // namespace frit::cuda
