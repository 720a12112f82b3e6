#include "onnx/model.h"

#include <fmt/ranges.h>

#include <unordered_set>

#include "base/error.h"
#include "base/quote.h"
#include "graph/type.h"
#include "onnx/importer.h"

namespace frit::onnx {
namespace {

/// Each tensor of a sequence is an input of the graph.
constexpr int64_t kMaxSequenceLength = 1 << 16;

const ElementType& elementTypeOf(const proto::Port& port, const char* role) {
  return *withContext(fmt::format("the {} {}", role, inQuotes(port.name)), [&] {
    if (port.type.elementType == 0)
      fail("the type {} is not supported", port.type.text.empty() ? "undefined" : port.type.text);
    const ElementType& type = elementType(port.type.elementType);
    if (type.bits < 8) fail("{} is supported only inside a model", elementName(type.code));
    return &type;
  });
}

std::string shapeText(const std::vector<proto::Dimension>& shape) {
  std::vector<std::string> sizes;
  for (const auto& [size, name] : shape) {
    const std::string quoted = inQuotes(name);
    sizes.push_back(size >= 0      ? std::to_string(size)
                    : name.empty() ? "?"
                                   : quoted.substr(1, quoted.size() - 2));
  }
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

/// One tensor of an input, which is checked against the model's type whenever a call is planned.
ValueId addInput(Writer& writer, const std::string& name, const proto::Type& declared, DType dtype) {
  ir::Type type = ir::namedType(ir::torchName(dtype));
  ir::Literal sizes;
  if (declared.shape) {
    std::vector<ir::Literal> items;
    std::string text;
    type.sizes.emplace();
    for (const proto::Dimension& dimension : *declared.shape) {
      type.sizes->push_back(dimension.size);
      items.push_back({dimension.size});
      text += (dimension.size < 0 ? "*" : std::to_string(dimension.size)) + ", ";
    }
    Shape least = *type.sizes;
    std::ranges::replace(least, -1, 1);
    withContext(fmt::format("the input {}", inQuotes(name)), [&] { return numel(least); });
    type.text += "(" + text + "device=cpu)";
    sizes = {std::move(items)};
  } else {
    type = {};
  }
  const ValueId input = writer.input(name, std::move(type));
  writer.relabel(fmt::format("the input {}", inQuotes(name)));
  return writer.call("onnx::Expect", {input, writer.constant({scalarTypeCode(dtype)}), writer.constant(sizes),
                                      writer.constant({declared.shape ? shapeText(*declared.shape) : ""})});
}

Symbol addInputs(Writer& writer, const proto::Port& port, const Feeds& feeds) {
  const ElementType& type = elementTypeOf(port, "input");
  const auto fed = feeds.find(port.name);
  const int64_t count = fed == feeds.end() ? 1 : fed->second;
  if (count > kMaxSequenceLength) fail("a sequence may have at most {} tensors", kMaxSequenceLength);
  Symbol symbol{writer.none(), type.isCarried() ? &type : nullptr};
  if (port.type.isOptional && count < 0) return symbol;
  Values tensors;
  for (int64_t k = 0; k < (port.type.isSequence ? count : 1); ++k) {
    const std::string name =
        port.type.isSequence ? fmt::format("{}[{}]", port.name, k) : std::string(port.name);
    tensors.push_back(addInput(writer, name, port.type.isSequence ? proto::Type() : port.type, type.dtype));
  }
  symbol.value = port.type.isSequence ? writer.list(std::move(tensors)) : tensors[0];
  return symbol;
}

}  // namespace

Model::Model(const std::string& path)
    : name_(path),
      storage_(withContext(name_, [&] { return Storage(path); })),
      contents_(withContext(name_, [&] { return proto::readModel(storage_.bytes()); })) {}

Model::Model(const Tensor& bytes)
    : name_("the model"),
      storage_(bytes),
      contents_(withContext(name_, [&] { return proto::readModel(storage_.bytes()); })) {}

std::vector<proto::Port> Model::inputs(bool withInitializer) const {
  std::unordered_set<std::string_view> initialized;
  for (const proto::Tensor& tensor : contents_.graph.initializers) initialized.insert(tensor.name);
  std::vector<proto::Port> ports = contents_.graph.inputs;
  std::erase_if(ports,
                [&](const proto::Port& port) { return initialized.contains(port.name) != withInitializer; });
  return ports;
}

Graph Model::graph(const Feeds& feeds, bool counted) const {
  const std::lock_guard lock(mutex_);
  return withContext(name_, [&] {
    if (const auto opset = contents_.opsets.find("");
        opset != contents_.opsets.end() && opset->second > kNewestOpset) {
      warnOnce(fmt::format("{}: opset {} is newer than Frit, which takes its ops to be those of opset {}",
                           name_, opset->second, kNewestOpset));
    }
    Writer writer(name_);
    std::unordered_map<std::string_view, Symbol> given;
    for (const bool withInitializer : {false, true}) {
      for (const proto::Port& port : inputs(withInitializer)) {
        if (withInitializer && !feeds.contains(port.name)) continue;
        if (!given.emplace(port.name, addInputs(writer, port, feeds)).second)
          fail("two inputs are named {}", inQuotes(port.name));
      }
    }
    const Symbols results = Importer(contents_, storage_, writer).run(std::move(given));
    Values outputs;
    for (size_t k = 0; k < results.size(); ++k) {
      const proto::Port& port = contents_.graph.outputs[k];
      const bool isTyped = !port.type.text.empty();
      if (isTyped) elementTypeOf(port, "output");
      writer.relabel(fmt::format("the output {}", inQuotes(port.name)));
      const bool isTensor = isTyped && !port.type.isSequence && !port.type.isOptional;
      if (counted && !isTensor) outputs.push_back(writer.call("onnx::CountTensors", {results[k].value}));
      outputs.push_back(isTensor ? writer.call("onnx::OneTensor", {results[k].value}) : results[k].value);
    }
    return graphOf(std::move(writer).finish(std::move(outputs)));
  });
}

std::string Model::describe() const {
  std::string text;
  const auto add = [&](const char* role, const proto::Port& port) {
    const proto::Type& type = port.type;
    const bool isTensor = type.elementType != 0 && !type.isSequence && !type.isOptional;
    const bool isOwn = isTensor && !elementType(type.elementType).isCarried();
    text += fmt::format("{:<7}{}: {}{}\n", role, inQuotes(port.name),
                        isOwn ? name(elementType(type.elementType).dtype) : type.text,
                        type.shape ? shapeText(*type.shape) : "");
  };
  for (const proto::Port& port : inputs()) add("input", port);
  for (const proto::Port& port : contents_.graph.outputs) add("output", port);
  return text;
}

}  // namespace frit::onnx
