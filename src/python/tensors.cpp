#include "tensors.h"

#include <algorithm>
#include <array>

#include "backend/cuda/backend.h"

namespace frit::python {
namespace {

using Code = nb::dlpack::dtype_code;

/// DLPack's DLManagedTensorVersioned.
struct ManagedTensor {
  uint32_t major, minor;
  void* context;
  void (*deleter)(ManagedTensor* self);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};

/// DLPack's DLPackExchangeAPI, version 1. It reads a tensor without making a capsule or calling Python.
struct ExchangeApi {
  uint32_t major, minor;
  const void* previous;
  int (*allocate)(nb::dlpack::dltensor* prototype, ManagedTensor** made, void* errorContext,
                  void (*setError)(void* errorContext, const char* kind, const char* message));
  const void *managedFromObject, *managedToObject;
  int (*describe)(PyObject* object, nb::dlpack::dltensor* description);
  int (*currentStream)(int32_t deviceType, int32_t deviceIndex, void** stream);
};

constexpr nb::dlpack::dtype dlpackType(Code code, uint8_t bits) {
  return {static_cast<uint8_t>(code), bits, 1};
}

/// In the order of DType.
constexpr std::array kDlpackTypes{dlpackType(Code::Bool, 8),   dlpackType(Code::UInt, 8),
                                  dlpackType(Code::Int, 8),    dlpackType(Code::Int, 16),
                                  dlpackType(Code::Int, 32),   dlpackType(Code::Int, 64),
                                  dlpackType(Code::Float, 16), dlpackType(Code::Bfloat, 16),
                                  dlpackType(Code::Float, 32), dlpackType(Code::Float, 64)};

// Set when the first PyTorch tensor arrives, so that Frit never has to import torch.
PyTypeObject* tensorType = nullptr;
const ExchangeApi* api = nullptr;

bool isTorchTensor(nb::handle object) {
  if (tensorType == nullptr) {
    const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    nb::object type = torch ? nb::getattr(torch, "Tensor", nb::none()) : nb::none();
    if (!type.is_type() || !nb::isinstance(object, type)) return false;
    const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0)
      api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (api == nullptr || api->major != 1) throw Error("Frit needs PyTorch 2.10 or later, with DLPack 1");
    tensorType = reinterpret_cast<PyTypeObject*>(type.release().ptr());
  }
  return PyObject_TypeCheck(object.ptr(), tensorType);
}

DType dtypeOf(nb::dlpack::dtype type) {
  const auto* found = std::ranges::find(kDlpackTypes, type);
  if (found != kDlpackTypes.end()) return static_cast<DType>(found - kDlpackTypes.begin());
  const auto code = static_cast<Code>(type.code);
  const char* kind = code == Code::Complex ? "complex" : code == Code::UInt ? "uint" : "float";
  throw Error("the dtype " + (kind + std::to_string(type.bits)) + " is not supported");
}

Device deviceOf(int type, int index) {
  constexpr int kPinnedHost = 3;
  if (type == nb::device::cpu::value || type == kPinnedHost) return Device::cpu();
  if (type == nb::device::cuda::value) return Device::cuda(index);
  throw Error("only CPU and CUDA tensors are supported, not DLPack's device type " + std::to_string(type));
}

Tensor wrapDescription(const nb::dlpack::dltensor& from, std::shared_ptr<void> owner) {
  return Tensor::wrap(static_cast<char*>(from.data) + from.byte_offset, {from.shape, from.shape + from.ndim},
                      {from.strides, from.strides + from.ndim}, dtypeOf(from.dtype),
                      deviceOf(from.device.device_type, from.device.device_id), std::move(owner));
}

/// Any thread may drop the last reference.
std::shared_ptr<void> keepAlive(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire lock;
            Py_DECREF(held);
          }};
}

/// From PyTorch's caching allocator, for its current stream.
std::shared_ptr<void> allocateWithTorch(int64_t bytes, int index) {
  nb::dlpack::dltensor prototype;
  prototype.device = {nb::device::cuda::value, index};
  prototype.ndim = 1;
  prototype.dtype = dlpackType(Code::UInt, 8);
  prototype.shape = &bytes;
  std::string error;
  const auto setError = [](void* text, const char*, const char* message) {
    *static_cast<std::string*>(text) = message;
  };
  ManagedTensor* made = nullptr;
  if (api->allocate(&prototype, &made, &error, setError) != 0) throw Error(error.substr(0, error.find('\n')));
  return {static_cast<char*>(made->tensor.data) + made->tensor.byte_offset,
          [made](void*) { made->deleter(made); }};
}

template <class Array>
std::optional<Tensor> importArray(nb::handle object) {
  const auto array = std::make_shared<Array>();
  if (!nb::try_cast(object, *array, false)) return std::nullopt;
  return Tensor::wrap(const_cast<void*>(array->data()),
                      {array->shape_ptr(), array->shape_ptr() + array->ndim()},
                      {array->stride_ptr(), array->stride_ptr() + array->ndim()}, dtypeOf(array->dtype()),
                      deviceOf(array->device_type(), array->device_id()), array);
}

template <class Framework>
nb::object exportAs(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<size_t> sizes(tensor.sizes().begin(), tensor.sizes().end());
  const Device device = tensor.device();
  return nb::cast(nb::ndarray<Framework>(
      tensor.data(), sizes.size(), sizes.data(), owner, tensor.strides().data(),
      kDlpackTypes.at(static_cast<size_t>(tensor.dtype())),
      device.kind == Device::CPU ? nb::device::cpu::value : nb::device::cuda::value, device.index));
}

}  // namespace

std::optional<nb::dlpack::dltensor> describeTorchTensor(nb::handle object) {
  if (!isTorchTensor(object)) return std::nullopt;
  nb::dlpack::dltensor description;
  if (api->describe(object.ptr(), &description) != 0) {
    const std::string cause = nb::str(nb::python_error().value()).c_str();
    throw Error("only dense CPU and CUDA tensors are supported: " + cause.substr(0, cause.find('\n')));
  }
  // DLPack has no flag for a sign that PyTorch has yet to apply.
  static const nb::handle isNegated = PyUnicode_InternFromString("is_neg");
  if (object.attr(isNegated)().is(Py_True))
    throw Error("a negated view is not supported; call resolve_neg()");
  const bool isEmpty = std::count(description.shape, description.shape + description.ndim, 0) > 0;
  if (description.data == nullptr && !isEmpty) throw Error("a tensor without memory is not supported");
  return description;
}

Tensor borrowTensor(const nb::dlpack::dltensor& description) { return wrapDescription(description, nullptr); }

Tensor importTensor(nb::handle object) {
  // A detached tensor keeps the memory even if the original is given other data.
  if (const auto description = describeTorchTensor(object))
    return wrapDescription(*description, keepAlive(object.attr("detach")()));
  if (auto writable = importArray<nb::ndarray<>>(object)) return *writable;
  auto readOnly = importArray<nb::ndarray<nb::ro>>(object);
  if (!readOnly) {
    throw Error(
        std::string("expected a NumPy array or a DLPack tensor of numbers in native byte order, got ") +
        nb::inst_name(object).c_str());
  }
  return readOnly->asReadOnly();
}

Argument importArgument(nb::handle object) {
  if (PyBool_Check(object.ptr())) return object.is(Py_True);
  if (PyFloat_Check(object.ptr())) return nb::cast<double>(object);
  if (!PyLong_Check(object.ptr())) return importTensor(object);
  int64_t integer = 0;
  if (!nb::try_cast(object, integer)) throw Error("an int must fit in 64 bits");
  return integer;
}

nb::object exportTensor(const Tensor& tensor, bool asTorch) {
  if (static_cast<size_t>(tensor.dtype()) >= kDlpackTypes.size())
    throw Error("DLPack cannot hold a quantized result; end the graph with dequantize or int_repr");
  if (asTorch) return exportAs<nb::pytorch>(tensor);
  const bool fitsNumpy = tensor.device().kind == Device::CPU && tensor.dtype() != DType::BFloat16;
  return fitsNumpy ? exportAs<nb::numpy>(tensor) : exportAs<nb::array_api>(tensor);
}

void callOnGpu(bool isOnCurrentStream, const std::function<void()>& call) {
  cuda::callForFramework(isOnCurrentStream && api != nullptr ? allocateWithTorch : nullptr, call);
}

void followTorchThreads() {
  // OpenMP keeps a count for each thread, and PyTorch sets a thread's only when that thread first asks.
  thread_local bool hasAsked = false;
  if (hasAsked || tensorType == nullptr) return;
  nb::module_::import_("torch").attr("get_num_threads")();
  hasAsked = true;
}

void* currentStream(Device device) {
  void* stream = nullptr;
  if (device.kind == Device::CUDA && api != nullptr &&
      api->currentStream(nb::device::cuda::value, device.index, &stream) != 0) {
    throw nb::python_error();
  }
  return stream;
}

}  // namespace frit::python
