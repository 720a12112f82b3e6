#include "base/tensor.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <numeric>
#include <unordered_map>

#include "base/brief_mutex.h"
#include "base/error.h"
#include "base/weight.h"

namespace frit {

/// Those of a copy start empty.
struct DerivedForms {
  DerivedForms() = default;
  DerivedForms(const DerivedForms& /*other*/) {}

  std::unique_ptr<std::unordered_map<Digest, std::shared_ptr<DerivedForm>, DigestHash>> byRecipe;
};

struct Tensor::Impl {
  void* data;
  Shape sizes;
  Shape strides;
  int64_t numel;
  DType dtype;
  Device device;
  Quantization quantization;
  std::shared_ptr<void> owner;
  bool readOnly = false;
  mutable DerivedForms forms;
};

struct TensorOwner {
  static Tensor renew(const Tensor& tensor) { return Tensor(std::make_shared<Tensor::Impl>(*tensor.impl_)); }
  static DerivedForms& forms(const Tensor& tensor) { return tensor.impl_->forms; }
};

Tensor withNewOwner(const Tensor& weight) { return TensorOwner::renew(weight); }

std::shared_ptr<DerivedForm> derivedForm(const Tensor& weight, const Digest& recipe, int64_t bytes) {
  static BriefMutex mutex;
  const std::lock_guard lock(mutex);
  auto& forms = TensorOwner::forms(weight).byRecipe;
  if (!forms) forms = std::make_unique<std::remove_reference_t<decltype(*forms)>>();
  std::shared_ptr<DerivedForm>& form = (*forms)[recipe];
  if (!form) {
    std::shared_ptr<void> memory = allocateLasting(bytes);
    form = std::make_shared<DerivedForm>();
    form->memory = std::move(memory);
  }
  return form;
}

Tensor Tensor::wrap(void* data, Shape sizes, Shape strides, DType dtype, Device device,
                    std::shared_ptr<void> owner) {
  const int64_t count = frit::numel(sizes);
  if (sizes.size() != strides.size())
    fail("sizes {} and strides {} differ in rank", str(sizes), str(strides));
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const int64_t limit = kMaxElements / std::max<int64_t>(sizes[dim] - 1, 1);
    if (strides[dim] > limit || strides[dim] < -limit) {
      fail("strides {} reach past the limit of 2^48 elements", str(strides));
    }
  }
  if (count > 0 && data == nullptr) fail("the data of a tensor of shape {} is null", str(sizes));
  // CPU kernels take any address, as they must for weights that are mapped from a file.
  if (count > 0 && device.kind != Device::CPU &&
      reinterpret_cast<uintptr_t>(data) % elementSize(dtype) != 0) {
    fail("the data of a {} tensor on a GPU must be aligned to {} bytes", name(dtype), elementSize(dtype));
  }
  return Tensor(std::make_shared<Impl>(
      Impl{data, std::move(sizes), std::move(strides), count, dtype, device, {}, std::move(owner)}));
}

const Shape& Tensor::sizes() const { return impl_->sizes; }
const Shape& Tensor::strides() const { return impl_->strides; }
int64_t Tensor::numel() const { return impl_->numel; }
DType Tensor::dtype() const { return impl_->dtype; }
Device Tensor::device() const { return impl_->device; }
Quantization Tensor::quantization() const { return impl_->quantization; }
bool Tensor::isReadOnly() const { return impl_->readOnly; }
void* Tensor::address() const { return impl_->data; }

void Tensor::checkElement(size_t size, bool floating) const {
  if (static_cast<int64_t>(size) != elementSize(dtype()) ||
      floating != (isFloating(dtype()) && !isHalf(dtype()))) {
    fail("Tensor::data: a {}-byte {} is not an element of a {} tensor", size, floating ? "float" : "integer",
         name(dtype()));
  }
}

Tensor Tensor::withQuantization(Quantization quantization) const {
  if (!isQuantized(dtype())) fail("a {} tensor has no scale or zero point", name(dtype()));
  if (!(quantization.scale > 0)) fail("the scale must be positive, not {}", quantization.scale);
  if (quantization.zeroPoint < lowest(dtype()).integer() ||
      quantization.zeroPoint > highest(dtype()).integer()) {
    fail("zero point {} is out of range for {}", quantization.zeroPoint, name(dtype()));
  }
  auto impl = std::make_shared<Impl>(*impl_);
  impl->quantization = quantization;
  return Tensor(std::move(impl));
}

Tensor Tensor::asReadOnly() const {
  auto impl = std::make_shared<Impl>(*impl_);
  impl->readOnly = true;
  return Tensor(std::move(impl));
}

std::shared_ptr<void> allocateHost(int64_t bytes) {
  // Aligning by hand is several times faster than aligned_alloc, which glibc serves from no cache.
  constexpr int64_t kLine = 64;
  const std::shared_ptr<void> block(std::malloc(bytes + kLine), std::free);
  if (!block) fail("out of memory: cannot allocate {} bytes", bytes);
  // Fresh memory costs a fault for each page, which takes longer than most kernels take to fill it.
  if (bytes >= 2 * kHugePage) {
    const uintptr_t start = roundUp(reinterpret_cast<intptr_t>(block.get()), kHugePage);
    const uintptr_t end = (reinterpret_cast<uintptr_t>(block.get()) + bytes) / kHugePage * kHugePage;
    madvise(reinterpret_cast<void*>(start), end - start, MADV_HUGEPAGE);
  }
  return {block, static_cast<char*>(block.get()) + (-reinterpret_cast<uintptr_t>(block.get()) & (kLine - 1))};
}

std::shared_ptr<void> allocateLasting(int64_t bytes) {
  constexpr int64_t kMinMapped = 64 << 10;
  if (bytes < kMinMapped) return allocateHost(bytes);
  // Starting on a huge page saves faults, and spreads the lines evenly over the second-level cache's sets.
  const int64_t alignment = bytes < kHugePage ? 1 : kHugePage;
  const int64_t length = bytes + alignment - 1;
  void* const start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail("out of memory: cannot allocate {} bytes", bytes);
  const std::shared_ptr<void> block(start, [length](void* address) { munmap(address, length); });
  char* const aligned = static_cast<char*>(start) + (-reinterpret_cast<uintptr_t>(start) & (alignment - 1));
  if (bytes >= kHugePage) madvise(aligned, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {block, aligned};
}

Tensor emptyHost(Shape sizes, DType dtype) {
  std::shared_ptr<void> memory = allocateHost(bytesOf(sizes, dtype));
  void* data = memory.get();
  Shape strides = contiguousStrides(sizes);
  return Tensor::wrap(data, std::move(sizes), std::move(strides), dtype, {}, std::move(memory));
}

Tensor contiguous(const Tensor& tensor) {
  if (isContiguous(tensor.sizes(), tensor.strides())) return tensor;
  const Tensor copy = emptyHost(tensor.sizes(), tensor.dtype());
  copyElements(tensor, copy);
  return isQuantized(tensor.dtype()) ? copy.withQuantization(tensor.quantization()) : copy;
}

void copyElements(const Tensor& from, const Tensor& to) {
  if (from.numel() == 0) return;
  const int64_t size = elementSize(from.dtype());
  Shape position(from.sizes().size());
  const auto address = [&](const Tensor& tensor) {
    return static_cast<char*>(tensor.data()) +
           size * std::inner_product(position.begin(), position.end(), tensor.strides().begin(), int64_t{0});
  };
  do {
    std::memcpy(address(to), address(from), size);
  } while (advance(position, from.sizes()));
}

ByteSpan byteSpan(const Shape& sizes, const Shape& strides, DType dtype) {
  const int64_t size = elementSize(dtype);
  ByteSpan span{0, size};
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] == 0) return {};
    (strides[dim] < 0 ? span.begin : span.end) += (sizes[dim] - 1) * strides[dim] * size;
  }
  return span;
}

std::string str(Device device) {
  return device.kind == Device::CPU ? "cpu" : fmt::format("cuda:{}", device.index);
}

}  // namespace frit
