#include "onnx.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <omp.h>

#include "onnx/model.h"

namespace frit::python {
namespace {

/// A file's strings need not be UTF-8.
nb::object decoded(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

/// Each as (name, shape, type).
nb::list describePorts(const std::vector<onnx::proto::Port>& ports) {
  nb::list described;
  for (const auto& [name, type] : ports) {
    nb::list shape;
    for (const auto& [size, symbol] : type.shape.value_or(std::vector<onnx::proto::Dimension>())) {
      shape.append(size >= 0 ? nb::cast(size) : symbol.empty() ? nb::none() : decoded(symbol));
    }
    described.append(nb::make_tuple(decoded(name), shape, type.text));
  }
  return described;
}

nb::tuple describeModel(const onnx::Model& model) {
  const onnx::proto::Model& contents = model.contents();
  nb::dict custom;
  for (const auto& [key, value] : contents.metadata) custom[decoded(key)] = decoded(value);
  return nb::make_tuple(decoded(contents.producer), decoded(contents.graph.name), decoded(contents.domain),
                        decoded(contents.description), decoded(contents.graph.description), contents.version,
                        custom);
}

/// For the calling thread only. Returns the count before.
int swapThreadCount(int count) {
  const int before = omp_get_max_threads();
  omp_set_num_threads(count);
  return before;
}

}  // namespace

void bindOnnx(nb::module_& module) {
  using onnx::Model;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<Model>(module, "OnnxModel")
      .def_static(
          "load", [](const std::filesystem::path& path) { return new Model(path); }, unlocked)
      .def_static("read", [](nb::handle bytes) { return new Model(importTensor(bytes)); })
      .def("inputs", [](const Model& model,
                        bool withInitializer) { return describePorts(model.inputs(withInitializer)); })
      .def("outputs", [](const Model& model) { return describePorts(model.contents().graph.outputs); })
      .def("metadata", describeModel)
      .def(
          "graph", [](const Model& model, const onnx::Feeds& feeds) { return model.graph(feeds, true); },
          unlocked);
  module.def("swap_thread_count", swapThreadCount);
}

}  // namespace frit::python
