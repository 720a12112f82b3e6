#pragma once

#include <frit/error.h>

#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

namespace frit {

enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  QUInt8,
  QInt8
};

/// PyTorch's name for the dtype, such as "float32".
FRIT_API const char* name(DType dtype);
FRIT_API int64_t elementSize(DType dtype);

struct Device {
  enum Kind : uint8_t { CPU, CUDA };

  Kind kind = CPU;
  int index = 0;

  static Device cpu() { return {}; }
  static Device cuda(int index = 0) { return {CUDA, index}; }
  bool operator==(const Device&) const = default;
};

/// An element q of a quantized tensor stands for (q - zeroPoint) * scale.
struct Quantization {
  double scale = 1;
  int64_t zeroPoint = 0;

  bool operator==(const Quantization&) const = default;
};

/// A strided view of memory. Copies of a Tensor share that memory. Strides count elements.
class FRIT_API Tensor {
 public:
  /// A contiguous tensor that owns uninitialised memory.
  static Tensor empty(std::vector<int64_t> sizes, DType dtype, Device device = {});
  /// Borrows `data`. `owner`, if given, is released with the last copy of the tensor.
  static Tensor wrap(void* data, std::vector<int64_t> sizes, std::vector<int64_t> strides, DType dtype,
                     Device device = {}, std::shared_ptr<void> owner = {});

  const std::vector<int64_t>& sizes() const;
  const std::vector<int64_t>& strides() const;
  int64_t numel() const;
  DType dtype() const;
  Device device() const;
  Quantization quantization() const;
  bool isReadOnly() const;

  /// The first element. T is `void` or the dtype's C++ type; the half types are read as `uint16_t`.
  template <class T = void>
  T* data() const {
    if constexpr (!std::is_void_v<T>) {
      checkElement(sizeof(T), std::is_floating_point_v<T>);
    }
    return static_cast<T*>(address());
  }

  /// This tensor if it is on `device`, and otherwise a copy there. Waits for the device's work.
  Tensor to(Device device) const;
  /// The same memory, of dtype QUInt8 or QInt8, with another scale and zero point.
  Tensor withQuantization(Quantization quantization) const;
  /// The same memory, marked so that a launch which would write it fails instead.
  Tensor asReadOnly() const;

 private:
  friend struct TensorOwner;
  struct Impl;
  explicit Tensor(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}
  void* address() const;
  void checkElement(size_t size, bool floating) const;

  std::shared_ptr<const Impl> impl_;
};

}  // namespace frit
