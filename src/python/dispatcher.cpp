#include "dispatcher.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>

namespace frit::python {
namespace {

/// One call's arguments, taken apart.
class Signature {
 public:
  enum Role : uint8_t {
    Passed,   ///< A tensor that the launch takes.
    AnySize,  ///< As Passed, but its sizes and strides are not part of the key.
    Pinned,   ///< A tensor that the launcher already holds, so its address is part of the key.
  };

  Signature() {
    words_.reserve(64);
    tensors.reserve(8);
    passed_.reserve(8);
  }

  void add(nb::handle object, Role role, int depth = 0) {
    if (depth > kMaxDepth) throw Error("the arguments are nested too deeply");
    PyObject* raw = object.ptr();
    addAddress(Py_TYPE(raw));
    if (const auto description = describeTorchTensor(object)) {
      addTensor(*description, role);
      if (role != Pinned) addIdentity(raw);
    } else if (PyTuple_Check(raw) || PyList_CheckExact(raw)) {
      words_.push_back(PySequence_Size(raw));
      for (const nb::handle item : object) add(item, role, depth + 1);
    } else if (PyDict_CheckExact(raw)) {
      words_.push_back(PyDict_Size(raw));
      for (const auto [name, item] : nb::borrow<nb::dict>(object)) {
        add(name, role, depth + 1);
        add(item, role, depth + 1);
      }
    } else {
      addConstant(object);
    }
  }

  void addWatched(const nb::list& watched) {
    for (const nb::handle slot : watched) {
      const nb::handle value = PyDict_GetItem(nb::object(slot[0]).ptr(), nb::object(slot[1]).ptr());
      add(value ? value : nb::none(), Pinned);
    }
  }

  void addAddress(const void* address) { words_.push_back(reinterpret_cast<intptr_t>(address)); }
  nb::bytes key() const { return nb::bytes(words_.data(), words_.size() * sizeof(int64_t)); }

  std::vector<Argument> tensors;
  std::vector<nb::object> identities;  ///< What the key names by address, which must outlive it.

 private:
  static constexpr int kMaxDepth = 32;

  void addTensor(const nb::dlpack::dltensor& tensor, Role role) {
    words_.insert(words_.end(),
                  {std::bit_cast<int32_t>(tensor.dtype), std::bit_cast<int64_t>(tensor.device), tensor.ndim});
    if (role == AnySize) return;
    words_.insert(words_.end(), tensor.shape, tensor.shape + tensor.ndim);
    words_.insert(words_.end(), tensor.strides, tensor.strides + tensor.ndim);
    if (role == Pinned) {
      addAddress(static_cast<char*>(tensor.data) + tensor.byte_offset);
    } else {
      tensors.emplace_back(borrowTensor(tensor));
    }
  }

  /// A function may ask whether two of its arguments are one object.
  void addIdentity(PyObject* tensor) {
    words_.push_back(std::ranges::find(passed_, tensor) - passed_.begin());
    passed_.push_back(tensor);
  }

  void addConstant(nb::handle object) {
    if (int64_t integer = 0; PyLong_CheckExact(object.ptr()) && nb::try_cast(object, integer)) {
      words_.insert(words_.end(), {0, integer});
    } else if (PyFloat_Check(object.ptr())) {
      words_.push_back(std::bit_cast<int64_t>(nb::cast<double>(object)));
    } else if (PyUnicode_CheckExact(object.ptr())) {
      PyObject* text = object.inc_ref().ptr();
      PyUnicode_InternInPlace(&text);
      addAddress(identities.emplace_back(nb::steal(text)).ptr());
    } else {
      addAddress(identities.emplace_back(nb::borrow(object)).ptr());
    }
  }

  std::vector<int64_t> words_;
  std::vector<PyObject*> passed_;
};

nb::tuple describeCall(const nb::tuple& args, const nb::dict& kwargs, const nb::list& watched) {
  Signature signature;
  signature.add(args, Signature::AnySize);
  signature.add(kwargs, Signature::AnySize);
  signature.addWatched(watched);
  return nb::make_tuple(signature.key(), signature.identities);
}

using Allocators = std::optional<std::vector<nb::callable>>;

class Launcher {
 public:
  Launcher(std::shared_ptr<CompiledFusion> fusion, int gpu, const nb::list& extras, Allocators allocators,
           nb::object finish)
      : fusion_(std::move(fusion)),
        device_(gpu < 0 ? Device::cpu() : Device::cuda(gpu)),
        allocators_(std::move(allocators)),
        finish_(std::move(finish)) {
    for (const nb::handle extra : extras) extras_.push_back(importArgument(extra));
  }

  nb::object launch(std::vector<Argument>& inputs, nb::handle args, nb::handle kwargs) const {
    followTorchThreads();
    inputs.insert(inputs.end(), extras_.begin(), extras_.end());
    const nb::list results = allocators_ ? launchInto(*allocators_, inputs) : run(inputs);
    return finish_.is_none() ? nb::object(results[0]) : finish_(results, args, kwargs);
  }

 private:
  void queue(const auto& work) const {
    void* stream = currentStream(device_);
    const nb::gil_scoped_release unlocked;
    device_.kind == Device::CPU ? work(stream) : callOnGpu(true, [&] { work(stream); });
  }

  nb::list run(const std::vector<Argument>& inputs) const {
    std::vector<Tensor> outputs;
    queue([&](void* stream) { outputs = fusion_->run(inputs, stream); });
    nb::list results;
    for (const Tensor& output : outputs) results.append(exportTensor(output, true));
    return results;
  }

  nb::list launchInto(const std::vector<nb::callable>& allocators,
                      const std::vector<Argument>& inputs) const {
    nb::list results;
    std::vector<Tensor> outputs;
    outputs.reserve(allocators.size());
    for (const nb::callable& allocate : allocators) {
      const nb::object result = allocate();
      const auto description = describeTorchTensor(result);
      if (!description) throw Error("an allocator must return a PyTorch tensor");
      outputs.push_back(borrowTensor(*description));
      results.append(result);
    }
    queue([&](void* stream) { fusion_->launch(inputs, outputs, stream); });
    return results;
  }

  std::shared_ptr<CompiledFusion> fusion_;
  Device device_;
  std::vector<Argument> extras_;
  Allocators allocators_;
  nb::object finish_;
};

class Dispatcher {
 public:
  Dispatcher(nb::object specialize, std::vector<bool> pinned, nb::list watched, nb::list probes)
      : specialize_(std::move(specialize)),
        pinned_(std::move(pinned)),
        watched_(std::move(watched)),
        probes_(std::move(probes)) {}

  nb::object call(const nb::args& args, const nb::kwargs& kwargs) {
    Signature signature = describe(args, kwargs);
    nb::object entry = nb::borrow(PyDict_GetItem(entries_.ptr(), signature.key().ptr()));
    if (!entry) {
      const nb::object launcher = specialize_(*args, **kwargs);
      signature = describe(args, kwargs);  // what is watched may have changed
      if (entries_.size() >= kMaxEntries) nb::del(entries_[entries_.keys()[0]]);
      entry = nb::make_tuple(launcher, signature.identities);
      entries_[signature.key()] = entry;
    }
    const nb::handle launcher = PyTuple_GetItem(entry.ptr(), 0);
    return nb::cast<const Launcher&>(launcher).launch(signature.tensors, args, kwargs);
  }

  /// For the garbage collector: a module may hold the callable that was compiled from it.
  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    const Dispatcher& held = *nb::inst_ptr<Dispatcher>(self);
    for (PyObject* member : {held.specialize_.ptr(), held.watched_.ptr(), held.entries_.ptr()})
      Py_VISIT(member);
    return 0;
  }

 private:
  static constexpr size_t kMaxEntries = 256;

  Signature describe(const nb::args& args, const nb::kwargs& kwargs) const {
    Signature signature;
    for (size_t position = 0; position < args.size(); ++position) {
      const bool isPinned = position < pinned_.size() && pinned_[position];
      signature.add(args[position], isPinned ? Signature::Pinned : Signature::Passed);
    }
    signature.addAddress(nullptr);
    if (!kwargs.empty()) signature.add(kwargs, Signature::Passed);
    signature.addWatched(watched_);
    for (const nb::handle probe : probes_) signature.addAddress(probe().ptr());
    return signature;
  }

  nb::object specialize_;
  std::vector<bool> pinned_;
  nb::list watched_;
  nb::list probes_;
  nb::dict entries_;  ///< From a key to its launcher and identities, oldest first.
};

}  // namespace

void bindDispatcher(nb::module_& module) {
  nb::class_<Launcher>(module, "Launcher")
      .def(nb::init<std::shared_ptr<CompiledFusion>, int, nb::list, Allocators, nb::object>(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());

  static const std::array<PyType_Slot, 2> slots{
      {{Py_tp_traverse, reinterpret_cast<void*>(Dispatcher::traverse)}}};
  nb::class_<Dispatcher>(module, "Dispatcher", nb::type_slots(slots.data()))
      .def(nb::init<nb::object, std::vector<bool>, nb::list, nb::list>())
      .def("__call__", &Dispatcher::call);
  module.def("describe_call", describeCall);
}

}  // namespace frit::python
