// The functions of the CUDA driver that Frit uses.
#pragma once

#include <cuda.h>

#include "jit/nvrtc_library.h"

// cuda.h renames some functions to their current versions. The driver is asked for the name as it is written.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name
#define FRIT_DRIVER(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(resolve(#name))

namespace frit::cuda {

struct Driver {
  Driver();
  void* resolve(const char* name) const;

  CudaLibrary library{{"libcuda.so.1"}};
  int version = 0;
  int deviceCount = 0;
  FRIT_DRIVER(cuInit);
  FRIT_DRIVER(cuGetErrorString);
  FRIT_DRIVER(cuDriverGetVersion);
  FRIT_DRIVER(cuDeviceGetCount);
  FRIT_DRIVER(cuDeviceGet);
  FRIT_DRIVER(cuDeviceGetName);
  FRIT_DRIVER(cuDeviceGetAttribute);
  FRIT_DRIVER(cuDeviceTotalMem);
  FRIT_DRIVER(cuDevicePrimaryCtxRetain);
  FRIT_DRIVER(cuCtxGetCurrent);
  FRIT_DRIVER(cuCtxSetCurrent);
  FRIT_DRIVER(cuCtxSynchronize);
  FRIT_DRIVER(cuStreamSynchronize);
  FRIT_DRIVER(cuThreadExchangeStreamCaptureMode);
  FRIT_DRIVER(cuEventCreate);
  FRIT_DRIVER(cuEventDestroy);
  FRIT_DRIVER(cuEventRecord);
  FRIT_DRIVER(cuEventSynchronize);
  FRIT_DRIVER(cuMemAlloc);
  FRIT_DRIVER(cuMemFree);
  FRIT_DRIVER(cuMemHostAlloc);
  FRIT_DRIVER(cuMemHostGetDevicePointer);
  FRIT_DRIVER(cuMemPoolCreate);
  FRIT_DRIVER(cuMemPoolSetAttribute);
  FRIT_DRIVER(cuMemAllocFromPoolAsync);
  FRIT_DRIVER(cuMemFreeAsync);
  FRIT_DRIVER(cuMemcpyHtoD);
  FRIT_DRIVER(cuMemcpyDtoH);
  FRIT_DRIVER(cuMemcpyDtoDAsync);
  FRIT_DRIVER(cuMemsetD8Async);
  FRIT_DRIVER(cuMemsetD32Async);
  FRIT_DRIVER(cuModuleLoadData);
  FRIT_DRIVER(cuModuleUnload);
  FRIT_DRIVER(cuModuleGetFunction);
  FRIT_DRIVER(cuLaunchKernel);

  /// As CUDA 12.0 has it. Later headers declare one more parameter.
  using CaptureInfo = CUresult(CUstream, CUstreamCaptureStatus*, cuuint64_t* id, CUgraph*,
                               const CUgraphNode**, size_t*);
  CaptureInfo* captureInfo = reinterpret_cast<CaptureInfo*>(resolve("cuStreamGetCaptureInfo"));

  /// Fails with "cannot ACTION: " and the driver's words.
  void check(CUresult result, const char* action) const;
};

/// Loads and initialises the driver on first use. Fails if there is none, or no GPU.
const Driver& driver();

}  // namespace frit::cuda
