#include "backend/cuda/device/gpu.h"

#include <array>
#include <atomic>

#include "backend/cuda/device/framework.h"
#include "base/error.h"
#include "base/tensor.h"

namespace frit::cuda {
namespace {

/// A tensor like `model` in `memory`, which has room for its span.
Tensor placeLike(const Tensor& model, const ByteSpan& span, std::shared_ptr<void> memory, Device device) {
  char* first = static_cast<char*>(memory.get()) - span.begin;
  const Tensor copy =
      Tensor::wrap(first, model.sizes(), model.strides(), model.dtype(), device, std::move(memory));
  return isQuantized(model.dtype()) ? copy.withQuantization(model.quantization()) : copy;
}

/// In the global mode, a capture forbids frees on other streams too, unless the thread says that they are
/// safe.
void freeOutsideCapture(CUdeviceptr address, CUstream stream) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver().cuThreadExchangeStreamCaptureMode(&mode);
  driver().cuMemFreeAsync(address, stream);
  driver().cuThreadExchangeStreamCaptureMode(&mode);
}

}  // namespace

std::optional<uint64_t> captureOf(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  // The legacy stream cannot even be asked while a stream that it waits for is being captured.
  const CUresult result = driver().captureInfo(stream, &status, &id, nullptr, nullptr, nullptr);
  if (result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT && status == CU_STREAM_CAPTURE_STATUS_NONE) return {};
  return id;
}

Gpu& Gpu::at(int index) {
  const int count = driver().deviceCount;
  if (index < 0 || index >= count) fail("cannot use cuda:{}: the driver has {} GPUs", index, count);
  // Never destroyed, since tensors may be released during exit.
  static auto& gpus = *new std::vector<std::atomic<Gpu*>>(count);
  static std::mutex mutex;
  if (gpus[index] == nullptr) {
    const std::lock_guard lock(mutex);
    if (gpus[index] == nullptr) gpus[index] = new Gpu(index);
  }
  return *gpus[index];
}

Gpu::Gpu(int index) : index_(index) {
  const Driver& cuda = driver();
  const auto check = [&](CUresult result) { cuda.check(result, "set up the GPU"); };
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(cuda.cuDeviceGetAttribute(&value, which, device_));
    return value;
  };
  check(cuda.cuDeviceGet(&device_, index));
  arch_ = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  check(cuda.cuDevicePrimaryCtxRetain(&context_, device_));

  const Scope scope(*this);
  void* flag = nullptr;
  check(cuda.cuMemHostAlloc(&flag, sizeof(int), CU_MEMHOSTALLOC_DEVICEMAP));
  check(cuda.cuMemHostGetDevicePointer(&flagOnDevice_, flag, 0));
  flag_ = new (flag) int(0);

  if (attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == 0) return;
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = index;
  check(cuda.cuMemPoolCreate(&pool_, &properties));
  // By default a pool gives all its memory back at each synchronisation. Other allocators need some too.
  size_t total = 0;
  check(cuda.cuDeviceTotalMem(&total, device_));
  cuuint64_t kept = total / 8;
  check(cuda.cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept));
}

Gpu::Scope::Scope(const Gpu& gpu) {
  driver().cuCtxGetCurrent(&previous_);
  switched_ = previous_ != gpu.context_;
  if (switched_) driver().cuCtxSetCurrent(gpu.context_);
}

Gpu::Scope::~Scope() {
  if (switched_) driver().cuCtxSetCurrent(previous_);
}

std::string Gpu::name() const {
  std::array<char, 256> text{};
  driver().check(driver().cuDeviceGetName(text.data(), text.size() - 1, device_), "name the GPU");
  return text.data();
}

void Gpu::checkAllocation(CUresult result, int64_t bytes) const {
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    fail("out of memory: cannot allocate {} bytes on cuda:{}", bytes, index_);
  driver().check(result, "allocate GPU memory");
}

std::shared_ptr<void> Gpu::allocate(int64_t bytes) const {
  if (bytes == 0) return nullptr;
  const Scope scope(*this);
  CUdeviceptr address = 0;
  checkAllocation(driver().cuMemAlloc(&address, bytes), bytes);
  return {reinterpret_cast<void*>(address), [this, address](void*) {
            const Scope releasing(*this);
            driver().cuCtxSynchronize();
            driver().cuMemFree(address);
          }};
}

std::shared_ptr<void> Gpu::allocate(int64_t bytes, CUstream stream) const {
  if (const Allocator* allocator = frameworkAllocator(); allocator != nullptr && bytes > 0)
    return (*allocator)(bytes, index_);
  if (bytes == 0 || pool_ == nullptr) return allocate(bytes);
  const Scope scope(*this);
  const std::optional<uint64_t> origin = captureOf(stream);
  if (!origin) freePostponed(stream);
  CUdeviceptr address = 0;
  checkAllocation(driver().cuMemAllocFromPoolAsync(&address, bytes, pool_, stream), bytes);
  return {reinterpret_cast<void*>(address), [this, address, stream, origin](void*) {
            const Scope releasing(*this);
            const std::optional<uint64_t> capture = captureOf(stream);
            if (!capture) {
              freeOutsideCapture(address, stream);
            } else if (capture == origin) {
              driver().cuMemFreeAsync(address, stream);
            } else {  // a capture can free only what it allocated
              const std::lock_guard lock(mutex_);
              postponed_.emplace_back(address, stream);
            }
          }};
}

void Gpu::freePostponed(std::optional<CUstream> stream) const {
  const std::lock_guard lock(mutex_);
  std::erase_if(postponed_, [&](const auto& block) {
    if (stream && block.second != *stream) return false;
    freeOutsideCapture(block.first, stream.value_or(nullptr));
    return true;
  });
}

Tensor Gpu::upload(const Tensor& tensor) const {
  const ByteSpan span = byteSpan(tensor.sizes(), tensor.strides(), tensor.dtype());
  const std::shared_ptr<void> memory = allocate(span.end - span.begin);
  if (memory) {
    const Scope scope(*this);
    driver().check(
        driver().cuMemcpyHtoD(reinterpret_cast<CUdeviceptr>(memory.get()),
                              static_cast<char*>(tensor.data()) + span.begin, span.end - span.begin),
        "copy to the GPU");
    // A copy from pageable memory may return before it arrives, and not every stream waits for it.
    driver().check(driver().cuStreamSynchronize(nullptr), "copy to the GPU");
  }
  return placeLike(tensor, span, memory, Device::cuda(index_));
}

Tensor Gpu::download(const Tensor& tensor) {
  synchronize();
  const ByteSpan span = byteSpan(tensor.sizes(), tensor.strides(), tensor.dtype());
  const std::shared_ptr<void> memory = allocateHost(span.end - span.begin);
  if (tensor.numel() > 0) {
    const Scope scope(*this);
    driver().check(
        driver().cuMemcpyDtoH(memory.get(), reinterpret_cast<CUdeviceptr>(tensor.data()) + span.begin,
                              span.end - span.begin),
        "copy from the GPU");
  }
  return placeLike(tensor, span, memory, Device::cpu());
}

void Gpu::synchronize() {
  const Scope scope(*this);
  driver().check(driver().cuCtxSynchronize(), "finish the GPU's work");
  freePostponed(std::nullopt);
  reportFailure();
}

int Gpu::failureCode(const std::string& message) {
  const std::lock_guard lock(mutex_);
  const auto [entry, isNew] = codes_.try_emplace(message, static_cast<int>(messages_.size()) + 1);
  if (isNew) messages_.push_back(message);
  return entry->second;
}

void Gpu::reportFailure() {
  const std::atomic_ref flag(*flag_);
  if (flag.load(std::memory_order_relaxed) == 0) return;
  const std::lock_guard lock(mutex_);
  if (const int code = flag.exchange(0); code != 0) throw Error(messages_.at(code - 1));
}

}  // namespace frit::cuda
