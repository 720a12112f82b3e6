// frit._core: the public C++ interface under Python's names. frit/_core.pyi has the types and the
// documentation.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <functional>

#include "dispatcher.h"
#include "onnx.h"
#include "samples.h"

namespace frit::python {
namespace {

using namespace nb::literals;
using Objects = std::vector<nb::object>;
using Operand = Value::Operand;

DType dtypeNamed(const std::string& text) {
  for (int code = 0; code <= static_cast<int>(DType::QInt8); ++code) {
    if (text == name(static_cast<DType>(code))) return static_cast<DType>(code);
  }
  throw Error("the dtype " + text + " is not supported");
}

Precision precisionNamed(const std::string& text) {
  if (text == "exact") return Precision::Exact;
  if (text == "bf16") return Precision::Bf16;
  if (text == "int8") return Precision::Int8;
  if (text == "int4") return Precision::Int4;
  throw Error("the precision must be 'exact', 'bf16', 'int8' or 'int4', not '" + text + "'");
}

Operand operandOf(nb::handle object, int depth = 0) {
  if (object.is_none()) return std::nullopt;
  if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
  if (PyBool_Check(object.ptr())) return object.is(Py_True);
  if (PyFloat_Check(object.ptr())) return nb::cast<double>(object);
  if (int64_t integer = 0; PyLong_Check(object.ptr()) && nb::try_cast(object, integer)) return integer;
  if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
  if (depth > 0 || !(PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())))
    throw Error(std::string("an op cannot take ") + nb::repr(object).c_str());
  std::vector<Operand> items;
  for (const nb::handle item : object) items.push_back(operandOf(item, depth + 1));
  return items;
}

std::vector<Operand> operandsOf(const nb::args& objects) {
  std::vector<Operand> operands;
  for (const nb::handle object : objects) operands.push_back(operandOf(object));
  return operands;
}

std::vector<Argument> argumentsOf(const Objects& objects) {
  std::vector<Argument> arguments;
  arguments.reserve(objects.size());
  for (const nb::object& object : objects) arguments.push_back(importArgument(object));
  return arguments;
}

template <class Work>
auto withoutGil(const Work& work) {
  followTorchThreads();
  const nb::gil_scoped_release unlocked;
  return work();
}

void bindValue(nb::module_& module) {
  nb::class_<Value> value(module, "Value");
  const auto define = [&](const char* name, const char* reflected, auto apply) {
    value.def(name, [apply](const Value& self, nb::handle other) { return apply(self, operandOf(other)); });
    if (reflected == nullptr) return;
    value.def(reflected,
              [apply](const Value& self, nb::handle other) { return apply(operandOf(other), self); });
  };
  define("__add__", "__radd__", std::plus());
  define("__sub__", "__rsub__", std::minus());
  define("__mul__", "__rmul__", std::multiplies());
  define("__truediv__", "__rtruediv__", std::divides());
  define("__lt__", nullptr, std::less());
  define("__le__", nullptr, std::less_equal());
  define("__gt__", nullptr, std::greater());
  define("__ge__", nullptr, std::greater_equal());
  value.def("__neg__", [](const Value& self) { return -self; });
  value.def("__bool__",
            [](const Value&) -> bool { throw Error("a Value has no truth until its graph runs"); });
}

Value addInput(Graph& graph, const std::string& name, const std::optional<std::string>& dtype,
               const std::vector<int64_t>& sizes) {
  return dtype ? graph.input(name, dtypeNamed(*dtype), sizes) : graph.input(name);
}

nb::object addCall(Graph& graph, const std::string& op, const nb::args& operands,
                   std::optional<int> results) {
  return results ? nb::cast(graph.call(op, operandsOf(operands), *results))
                 : nb::cast(graph.call(op, operandsOf(operands)));
}

void bindGraph(nb::module_& module) {
  nb::class_<Graph>(module, "Graph")
      .def(nb::init())
      .def_static("parse", &Graph::parse, "text"_a)
      .def_static(
          "load", [](const std::filesystem::path& path) { return Graph::load(path); }, "path"_a)
      .def("__str__", &Graph::str)
      .def("__copy__", [](const Graph& self) { return self; })
      .def(
          "bind",
          [](Graph& self, const std::string& name, nb::handle tensor) {
            self.bind(name, importTensor(tensor));
          },
          "name"_a, "tensor"_a)
      .def("input", addInput, "name"_a, "dtype"_a = nb::none(), "sizes"_a = nb::tuple())
      .def("int_input", &Graph::intInput, "name"_a)
      .def("float_input", &Graph::floatInput, "name"_a)
      .def("bool_input", &Graph::boolInput, "name"_a)
      .def(
          "constant", [](Graph& self, nb::handle tensor) { return self.constant(importTensor(tensor)); },
          "tensor"_a)
      .def("call", addCall, "op"_a, "operands"_a, "results"_a = nb::none())
      .def("output", &Graph::output, "value"_a);
}

/// The arguments of a call of a CompiledFusion, and the stream that it is queued on.
struct Invocation {
  Invocation(const Objects& given, const Objects& results, std::optional<uintptr_t> chosen)
      : inputs(argumentsOf(given)), outputs(argumentsOf(results)) {
    for (const Objects* objects : {&given, &results}) {
      for (const nb::object& object : *objects) {
        const auto description = describeTorchTensor(object);
        if (description && description->device.device_type == nb::device::cuda::value)
          torchDevice = Device::cuda(description->device.device_id);
        hasTorch |= description.has_value();
      }
    }
    void* current = currentStream(torchDevice);
    stream = chosen ? std::bit_cast<void*>(*chosen) : current;
    isOnCurrentStream = stream == current;
  }

  void perform(const auto& call) const {
    withoutGil([&] { torchDevice.kind == Device::CPU ? call() : callOnGpu(isOnCurrentStream, call); });
  }

  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  void* stream = nullptr;
  bool hasTorch = false;
  Device torchDevice;
  bool isOnCurrentStream = false;
};

void launchFusion(const CompiledFusion& fusion, const Objects& inputs, const Objects& outputs,
                  std::optional<uintptr_t> stream) {
  const Invocation call(inputs, outputs, stream);
  call.perform([&] { fusion.launch(call.inputs, call.outputs, call.stream); });
}

nb::list runFusion(const CompiledFusion& fusion, const Objects& inputs, std::optional<uintptr_t> stream) {
  const Invocation call(inputs, {}, stream);
  std::vector<Tensor> outputs;
  call.perform([&] { outputs = fusion.run(call.inputs, call.stream); });
  nb::list results;
  for (const Tensor& result : outputs) results.append(exportTensor(result, call.hasTorch));
  return results;
}

/// `compiler` is null for the one that the process shares.
std::shared_ptr<CompiledFusion> compileWith(const FusionCompiler* compiler, Graph graph,
                                            const Objects& inputs, const Objects& outputs,
                                            const std::string& precision) {
  // `graph` is a copy, as other threads may change the original once the GIL is released.
  graph.setPrecision(precisionNamed(precision));
  const std::vector<Argument> given = argumentsOf(inputs);
  const std::vector<Argument> results = argumentsOf(outputs);
  return withoutGil([&] {
    return compiler != nullptr ? compiler->getOrCompile(graph, given, results)
                               : getOrCompile(graph, given, results);
  });
}

std::vector<std::pair<std::string, std::vector<int64_t>>> outputTypes(const Graph& graph,
                                                                      const Objects& inputs) {
  std::vector<std::pair<std::string, std::vector<int64_t>>> types;
  for (const TensorType& type : inferOutputs(graph, argumentsOf(inputs)))
    types.emplace_back(name(type.dtype), type.sizes);
  return types;
}

/// Lets Ctrl-C end a loop that runs away.
void checkSignals() {
  if (!nb::is_alive()) return;
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bindCompiler(nb::module_& module) {
  nb::class_<CompiledFusion>(module, "CompiledFusion")
      .def("launch", launchFusion, "inputs"_a, "outputs"_a, "stream"_a = nb::none())
      .def("run", runFusion, "inputs"_a, "stream"_a = nb::none())
      .def("source", &CompiledFusion::source)
      .def("explain", &CompiledFusion::explain);
  nb::class_<FusionCompiler>(module, "FusionCompiler")
      .def(nb::init())
      .def("get_or_compile", compileWith, "graph"_a, "inputs"_a = nb::tuple(), "outputs"_a = nb::tuple(),
           nb::kw_only(), "precision"_a = "exact");
  module.def(
      "get_or_compile",
      [](const Graph& graph, const Objects& inputs, const Objects& outputs, const std::string& precision) {
        return compileWith(nullptr, graph, inputs, outputs, precision);
      },
      "graph"_a, "inputs"_a = nb::tuple(), "outputs"_a = nb::tuple(), nb::kw_only(), "precision"_a = "exact");
  module.def("check_precision", [](const std::string& text) { precisionNamed(text); });
  module.def("infer_outputs", outputTypes, "graph"_a, "inputs"_a = nb::tuple());
  module.def("can_compile_on_cuda", [] { return FusionCompiler().canCompileOnCUDA(); });
  module.def("op_names", opNames);
  module.def("set_seed", setSeed, "seed"_a);
  module.def("counters", counters);
  module.def("set_fuser_enabled", setFuserEnabled, "enabled"_a);
  module.def("fuser_enabled", fuserEnabled);
}

}  // namespace
}  // namespace frit::python

NB_MODULE(_core, module) {
  using namespace frit::python;
  nb::set_leak_warnings(false);  // PyTorch's caches hold compiled graphs until the process ends
  const nb::exception<frit::Error> error(module, "Error", PyExc_RuntimeError);
  frit::setInterruptCheck(checkSignals);
  bindValue(module);
  bindGraph(module);
  bindCompiler(module);
  bindDispatcher(module);
  bindOnnx(module);
  bindSamples(module);
}
