// The driver. cuda.h declares each of these functions, so a wrong signature does not compile.
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <list>
#include <string>

#include "machine.h"

using namespace emulator;

struct CUfunc_st {
  CUmodule module;
  void (*entry)(const void*);
  size_t parameterBytes;
};

struct CUmod_st {
  CUcontext context;
  int file;  ///< Stays open, since the loader would take a reused number for the same library.
  void* library;
};

namespace {

/// A handle that lasts as long as the process, so that its use after a release can be caught.
template <class T>
T* lasting(const T& value) {
  static std::mutex keeping;
  static auto* all = new std::list<T>;
  const std::lock_guard lock(keeping);
  return &all->emplace_back(value);
}

constexpr size_t kMaxParameterBytes = 4096;  // as before CUDA 12.1

template <class T, class Value>
CUresult give(T* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

char* asPointer(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

CUresult allocateAt(CUdeviceptr* address, size_t bytes) {
  *address = reinterpret_cast<CUdeviceptr>(allocate(bytes));
  return *address == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult copyAndWait(void* to, const void* from, const void* onDevice, size_t bytes) {
  const std::lock_guard lock(mutex);
  checkOnDevice(context().index, onDevice, bytes);
  enqueue(nullptr, [=] { std::memcpy(to, from, bytes); });
  const CUevent_st copied{nullptr, workQueued};
  finishQueuedWork(&copied);
  return CUDA_SUCCESS;
}

/// Queues work that writes those bytes.
CUresult enqueueWrite(CUdeviceptr to, size_t bytes, CUstream stream, const std::function<void()>& write) {
  const std::lock_guard lock(mutex);
  enqueue(stream, [=, device = context().index] {
    checkOnDevice(device, asPointer(to), bytes);
    write();
  });
  return CUDA_SUCCESS;
}

CUgraph captureOf(CUstream stream) { return stream != nullptr ? stream->capture : nullptr; }

thread_local CUstreamCaptureMode threadCaptureMode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult captureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph*,
                     const CUgraphNode**, size_t*) {
  const std::lock_guard lock(mutex);
  context();
  if (stream == nullptr && openCaptures > 0) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  *id = reinterpret_cast<cuuint64_t>(captureOf(stream));
  return give(status, *id != 0 ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

}  // namespace

CUresult cuInit(unsigned flags) { return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE; }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "an emulated error"); }
CUresult cuDriverGetVersion(int* version) { return give(version, 13000); }
CUresult cuDeviceGetCount(int* count) { return give(count, contexts.size()); }
CUresult cuDeviceGet(CUdevice* device, int index) { return give(device, contexts.at(index).index); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, kDeviceBytes); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* result, CUdevice device) {
  return give(result, &contexts.at(device));
}
CUresult cuCtxGetCurrent(CUcontext* result) { return give(result, currentContext); }
CUresult cuCtxSetCurrent(CUcontext chosen) { return give(&currentContext, chosen); }

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::snprintf(name, size, "an emulator");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const CUctx_st& gpu = contexts.at(device);
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(value, gpu.arch / 10);
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return give(value, gpu.arch % 10);
  require(attribute == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, "an unknown device attribute");
  return give(value, gpu.isComplete);
}

CUresult cuCtxSynchronize() {
  const std::lock_guard lock(mutex);
  context();
  finishQueuedWork();
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  context();
  return give(event, new CUevent_st);
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const std::lock_guard lock(mutex);
  require(captureOf(stream) == nullptr, "a captured event cannot be waited for");
  return give(event, CUevent_st{stream, workQueued});
}

CUresult cuEventSynchronize(CUevent event) {
  const std::lock_guard lock(mutex);
  finishQueuedWork(event);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  context();
  CUevent_st last{stream, UINT64_MAX};
  return cuEventSynchronize(&last);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, threadCaptureMode);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream, lasting(CUstream_st{&context()})); }

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  ++openCaptures;
  return give(&stream->capture, lasting(CUgraph_st{}));
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  --openCaptures;
  *graph = stream->capture;
  return give(&stream->capture, nullptr);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return give(executable, reinterpret_cast<CUgraphExec>(graph));
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  const std::lock_guard lock(mutex);
  for (const auto& work : reinterpret_cast<CUgraph>(executable)->work) enqueue(stream, work);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const std::lock_guard lock(mutex);
  require(openCaptures == 0, "a plain allocation during a capture");
  return allocateAt(address, bytes);
}

CUresult cuMemFree(CUdeviceptr address) {
  const std::lock_guard lock(mutex);
  checkOnDevice(context().index, asPointer(address), 1);
  release(asPointer(address));  // at once, so that queued work that needs it is caught
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  require(bytes == sizeof(int) && flags == CU_MEMHOSTALLOC_DEVICEMAP, "only one mapped word is emulated");
  return give(address, &mappedWords[context().index]);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* result, void* address, unsigned) {
  return give(result, reinterpret_cast<CUdeviceptr>(address));
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  CUctx_st& gpu = contexts.at(properties->location.id);
  require(gpu.isComplete && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
              properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE,
          "a pool that this GPU does not support");
  return give(pool, reinterpret_cast<CUmemoryPool>(&gpu));
}

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void*) { return CUDA_SUCCESS; }

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  const std::lock_guard lock(mutex);
  require(reinterpret_cast<CUcontext>(pool) == &context(), "the pool belongs to another GPU");
  const CUresult result = allocateAt(address, bytes);
  if (CUgraph graph = captureOf(stream)) graph->allocations.push_back(*address);
  return result;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  const std::lock_guard lock(mutex);
  checkOnDevice(context().index, asPointer(address), 1);
  if (CUgraph graph = captureOf(stream)) {
    require(std::ranges::count(graph->allocations, address) == 1, "a capture frees what it did not allocate");
    return CUDA_SUCCESS;
  }
  require(openCaptures == 0 || threadCaptureMode == CU_STREAM_CAPTURE_MODE_RELAXED,
          "a free on one stream while another is being captured");
  enqueue(stream, [=] { release(asPointer(address)); });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return enqueueWrite(to, bytes, stream, [=, device = context().index] {
    checkOnDevice(device, asPointer(from), bytes);
    std::memcpy(asPointer(to), asPointer(from), bytes);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return enqueueWrite(to, count, stream, [=] { std::memset(asPointer(to), value, count); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  require(to % sizeof(value) == 0, "a misaligned memset");
  return enqueueWrite(to, count * sizeof(value), stream,
                      [=] { std::fill_n(reinterpret_cast<unsigned*>(to), count, value); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return copyAndWait(asPointer(to), from, asPointer(to), bytes);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return copyAndWait(to, asPointer(from), asPointer(from), bytes);
}

// nvrtc.cpp says what an image is.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  const auto* title = static_cast<const char*>(image);
  std::array<char, 8> kind{};
  int arch = 0;
  ssize_t bytes = 0;
  require(std::sscanf(title, "%7[a-z]_%d %zd", kind.data(), &arch, &bytes) == 3, "not an emulated image");
  if (kind[0] == 's' ? arch != context().arch : arch > context().arch) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  const int file = memfd_create("module", MFD_CLOEXEC);
  require(write(file, title + std::strlen(title) + 1, bytes) == bytes, "cannot write a module");
  void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  if (library == nullptr) misuse(dlerror());
  return give(module, lasting(CUmod_st{&context(), file, library}));
}

CUresult cuModuleUnload(CUmodule module) {
  require(module->context == &context(), "the module belongs to another context");
  dlclose(module->library);
  close(module->file);
  return give(&module->context, nullptr);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  void* entry = dlsym(module->library, (std::string(name) + "_entry").c_str());
  if (entry == nullptr) return CUDA_ERROR_NOT_FOUND;
  const void* bytes = dlsym(module->library, (std::string(name) + "_bytes").c_str());
  return give(function, lasting(CUfunc_st{module, reinterpret_cast<void (*)(const void*)>(entry),
                                          *static_cast<const size_t*>(bytes)}));
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocksX, unsigned blocksY, unsigned blocksZ,
                        unsigned threadsX, unsigned threadsY, unsigned threadsZ, unsigned sharedBytes,
                        CUstream stream, void** parameters, void** extra) {
  const std::lock_guard lock(mutex);
  require(function->module->context == &context(), "the kernel belongs to another context");
  require(function->parameterBytes <= kMaxParameterBytes, "too many bytes of parameters");
  require(blocksX - 1 < INT32_MAX && blocksY - 1 < 65535 && blocksZ - 1 < 65535, "a bad grid");
  require(uint64_t{threadsX} * threadsY * threadsZ - 1 < 1024 && threadsZ <= 64, "a bad block");
  require(sharedBytes == 0 && extra == nullptr, "dynamic shared memory is not emulated");
  const auto* parameter = static_cast<const char*>(parameters[0]);
  enqueue(stream,
          [launch = Launch{function->entry,
                           {parameter, parameter + function->parameterBytes},
                           {blocksX, blocksY, blocksZ},
                           {threadsX, threadsY, threadsZ},
                           context().index,
                           *static_cast<const Range*>(dlsym(function->module->library, "moduleBounds"))}] {
            runGrid(launch);
          });
  return CUDA_SUCCESS;
}

// Each function has the type that cudaTypedefs.h gives for the last version of it up to CUDA 12.0. That is
// what a driver returns, so this also shows that the signatures in cuda.h are the ones to call it with.
CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult*) {
  require(version == 12000 && flags == CU_GET_PROC_ADDRESS_LEGACY_STREAM,
          "an unknown version of the interface");
  if (std::strcmp(name, "cuStreamGetCaptureInfo") == 0)
    return give(function, reinterpret_cast<void*>(PFN_cuStreamGetCaptureInfo_v11030{captureInfo}));
    // clang-format off
#define FRIT_OFFER(base, since) \
  if (std::strcmp(name, #base) == 0) return give(function, reinterpret_cast<void*>(PFN_##base##_v##since{&(base)}));
  FRIT_OFFER(cuInit, 2000) FRIT_OFFER(cuGetErrorString, 6000) FRIT_OFFER(cuDriverGetVersion, 2020)
  FRIT_OFFER(cuDeviceGetCount, 2000) FRIT_OFFER(cuDeviceGet, 2000) FRIT_OFFER(cuDeviceGetName, 2000)
  FRIT_OFFER(cuDeviceGetAttribute, 2000) FRIT_OFFER(cuDeviceTotalMem, 3020)
  FRIT_OFFER(cuDevicePrimaryCtxRetain, 7000) FRIT_OFFER(cuCtxGetCurrent, 4000) FRIT_OFFER(cuCtxSetCurrent, 4000)
  FRIT_OFFER(cuCtxSynchronize, 2000) FRIT_OFFER(cuStreamSynchronize, 2000) FRIT_OFFER(cuStreamCreate, 2000)
  FRIT_OFFER(cuStreamBeginCapture, 10010) FRIT_OFFER(cuStreamEndCapture, 10000)
  FRIT_OFFER(cuGraphInstantiateWithFlags, 11040) FRIT_OFFER(cuGraphLaunch, 10000)
  FRIT_OFFER(cuMemAlloc, 3020) FRIT_OFFER(cuMemFree, 3020) FRIT_OFFER(cuMemHostAlloc, 2020)
  FRIT_OFFER(cuMemHostGetDevicePointer, 3020) FRIT_OFFER(cuMemPoolCreate, 11020)
  FRIT_OFFER(cuMemPoolSetAttribute, 11020) FRIT_OFFER(cuMemAllocFromPoolAsync, 11020)
  FRIT_OFFER(cuMemFreeAsync, 11020) FRIT_OFFER(cuMemcpyHtoD, 3020) FRIT_OFFER(cuMemcpyDtoH, 3020)
  FRIT_OFFER(cuModuleLoadData, 2000) FRIT_OFFER(cuModuleUnload, 2000) FRIT_OFFER(cuModuleGetFunction, 2000)
  FRIT_OFFER(cuLaunchKernel, 4000) FRIT_OFFER(cuThreadExchangeStreamCaptureMode, 10010)
  FRIT_OFFER(cuEventCreate, 2000) FRIT_OFFER(cuEventDestroy, 4000) FRIT_OFFER(cuEventRecord, 2000)
  FRIT_OFFER(cuEventSynchronize, 2000) FRIT_OFFER(cuMemcpyDtoDAsync, 3020) FRIT_OFFER(cuMemsetD8Async, 3020)
  FRIT_OFFER(cuMemsetD32Async, 3020)
      // clang-format on
      return give(function, nullptr);
}
