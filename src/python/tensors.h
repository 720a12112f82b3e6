// Python's arrays as Frit's tensors, and back. Nothing is copied.
#pragma once

#include <frit/frit.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <functional>
#include <optional>

namespace frit::python {

namespace nb = nanobind;

/// The description of a PyTorch tensor, valid until the tensor changes. It is empty for other objects.
/// Throws for a tensor whose elements are not plainly in memory.
std::optional<nb::dlpack::dltensor> describeTorchTensor(nb::handle object);

/// A tensor that does not keep its memory alive.
Tensor borrowTensor(const nb::dlpack::dltensor& description);
/// A NumPy array or a DLPack tensor, which the result keeps alive.
Tensor importTensor(nb::handle object);
/// A Python number, or what importTensor takes.
Argument importArgument(nb::handle object);

/// A PyTorch tensor if `asTorch`. Otherwise a NumPy array, or a DLPack tensor where NumPy cannot hold it.
nb::object exportTensor(const Tensor& tensor, bool asTorch);

/// PyTorch's current stream on `device`. Null on the CPU, and until one of PyTorch's tensors has been seen.
void* currentStream(Device device);
/// Makes a call whose results PyTorch will read on a GPU, so that it throws if a kernel's check fails. On
/// PyTorch's current stream it also takes its memory from PyTorch's allocator. It needs no GIL.
void callOnGpu(bool isOnCurrentStream, const std::function<void()>& call);
/// Makes `torch.set_num_threads` hold for launches from this thread.
void followTorchThreads();

}  // namespace frit::python
