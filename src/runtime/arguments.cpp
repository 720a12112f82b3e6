#include "runtime/arguments.h"

#include <algorithm>

#include "base/error.h"

namespace frit {
namespace {

using TypeKind = ir::Type::Kind;

std::string describe(const InputKind& kind) {
  if (kind.rank >= 0) return fmt::format("a rank-{} {} tensor", kind.rank, name(kind.dtype));
  return kind.dtype == DType::Bool ? "a bool" : kind.dtype == DType::Int64 ? "an int" : "a float";
}

InputKind kindOf(Arguments inputs, size_t position) {
  const Tensor* tensor = Internals::tensor(inputs, position);
  if (tensor == nullptr) return {Internals::scalar(inputs, position).dtype};
  return {tensor->dtype(), static_cast<int>(tensor->sizes().size())};
}

/// The kind of an input that is declared `type` and is given as `given`.
InputKind acceptInput(const std::string& inputName, const ir::Type& type, InputKind given) {
  const bool isScalar = given.rank < 0;
  if (isScalar && type.kind == TypeKind::Float && given.dtype != DType::Bool) return {DType::Float64};
  const TypeKind kind = given.dtype == DType::Bool    ? TypeKind::Bool
                        : given.dtype == DType::Int64 ? TypeKind::Int
                                                      : TypeKind::Float;
  const bool fits = isScalar ? type.kind == kind || type.kind == TypeKind::Scalar : ir::holdsTensor(type);
  if (!fits) fail("input %{} is declared {}, but {} was given", inputName, type.text, describe(given));
  return given;
}

void checkCount(const char* what, size_t given, size_t expected) {
  if (given != expected)
    fail("the graph has {} {}{}, but {} {} given", expected, what, expected == 1 ? "" : "s", given,
         given == 1 ? "was" : "were");
}

void checkDevice(const std::string& what, const Tensor& tensor, Device device) {
  if (tensor.device() != device)
    fail("{} is on {}, but the graph is compiled for {}", what, str(tensor.device()), str(device));
}

/// As in PyTorch, it may be read beside tensors on a GPU.
bool isHostScalar(const Tensor& tensor) {
  return tensor.device().kind == Device::CPU && tensor.sizes().empty();
}

Device deviceOf(const ir::Graph& graph, Arguments inputs, Arguments outputs) {
  for (const Arguments& arguments : {inputs, outputs}) {
    for (size_t position = 0; position < arguments.size(); ++position) {
      const Tensor* tensor = Internals::tensor(arguments, position);
      if (tensor != nullptr && !isHostScalar(*tensor)) return tensor->device();
    }
  }
  const auto bound = std::ranges::find_if(graph.inputs, [](const ir::Input& input) {
    return input.bound && input.bound->device().kind != Device::CPU;
  });
  return bound == graph.inputs.end() ? Device::cpu() : bound->bound->device();
}

const Tensor* tensorAt(const CallArguments& passed, size_t argument) {
  if (argument < passed.inputs.size()) return Internals::tensor(passed.inputs, argument);
  return passed.outputs ? Internals::tensor(*passed.outputs, argument - passed.inputs.size()) : nullptr;
}

std::string argumentName(const AnnotatedGraph& annotated, size_t argument) {
  if (argument < annotated.inputs.size()) return "input %" + annotated.inputNames[argument];
  return fmt::format("output {}", argument - annotated.inputs.size());
}

void checkOutput(const std::string& what, const Tensor* given, const Stage& value, Device device) {
  if (given == nullptr) fail("{} must be a tensor", what);
  checkDevice(what, *given, device);
  if (given->dtype() != value.dtype || given->sizes() != value.shape) {
    fail("{} must be {} {}, but it is {} {}", what, name(value.dtype), str(value.shape), name(given->dtype()),
         str(given->sizes()));
  }
  if (isQuantized(value.dtype) && given->quantization() != value.quantization) {
    fail("{} must have scale {} and zero point {}", what, value.quantization.scale,
         value.quantization.zeroPoint);
  }
}

/// An output may share memory with inputs that are only read. Any other sharing has no one right answer.
void applyOverlap(const AnnotatedGraph& annotated, const CallArguments& passed, const Overlap& overlap,
                  std::vector<Result>& results) {
  const Tensor& written = *tensorAt(passed, overlap.written);
  const Tensor& other = *tensorAt(passed, overlap.other);
  const bool bothWritten = std::ranges::find(results, overlap.other, &Result::argument) != results.end();
  if (bothWritten || overlap.written < static_cast<int>(annotated.inputs.size())) {
    if (!shareElements(written, other)) return;
    fail("{} is written, and overlaps {}", argumentName(annotated, overlap.written),
         argumentName(annotated, overlap.other));
  }
  Result& result = *std::ranges::find(results, overlap.written, &Result::argument);
  result.overlaps.push_back(overlap.other);
  if (overlap.distance == 0 && written.dtype() == other.dtype() && written.sizes() == other.sizes() &&
      written.strides() == other.strides()) {
    result.sameAs.push_back(overlap.other);
  }
}

}  // namespace

AnnotatedGraph annotate(std::shared_ptr<Devices> devices, const ir::Graph& graph, Arguments inputs,
                        Arguments outputs) {
  AnnotatedGraph annotated{.devices = std::move(devices),
                           .device = deviceOf(graph, inputs, outputs),
                           .fusing = fuserEnabled(),
                           .precision = graph.precision};
  checkCount("input", inputs.size(),
             std::ranges::count_if(graph.inputs, [](const ir::Input& input) { return !input.bound; }));
  for (const ir::Input& input : graph.inputs) {
    if (input.bound && input.bound->device().kind != Device::CPU)
      checkDevice("constant %" + input.name, *input.bound, annotated.device);
    if (input.bound) continue;
    annotated.inputs.push_back(
        acceptInput(input.name, graph.values[input.value].type, kindOf(inputs, annotated.inputs.size())));
    annotated.inputNames.push_back(input.name);
  }
  return annotated;
}

std::vector<Argument> declaredInputs(const ir::Graph& graph) {
  alignas(64) static char nothing = 0;
  std::vector<Argument> inputs;
  for (const ir::Input& input : graph.inputs) {
    if (input.bound) continue;
    const ir::Type& type = graph.values[input.value].type;
    if (type.kind == TypeKind::Float) {
      inputs.emplace_back(1.0);
      continue;
    }
    if (!type.dtype || !type.sizes || std::ranges::count(*type.sizes, -1) > 0) {
      fail("example inputs are needed, since the type of %{} is only {}", input.name, type.text);
    }
    const Device device = type.text.find("device=cuda") == std::string::npos ? Device::cpu() : Device::cuda();
    inputs.emplace_back(Tensor::wrap(
        &nothing, *type.sizes, type.strides.value_or(contiguousStrides(*type.sizes)), *type.dtype, device));
  }
  return inputs;
}

std::vector<Operand> inputOperands(const AnnotatedGraph& annotated, Arguments inputs) {
  checkCount("input", inputs.size(), annotated.inputs.size());
  std::vector<Operand> operands;
  for (size_t position = 0; position < inputs.size(); ++position) {
    const InputKind& expected = annotated.inputs[position];
    const Tensor* tensor = Internals::tensor(inputs, position);
    const InputKind given = tensor != nullptr ? kindOf(inputs, position)
                                              : InputKind{scalarInput(expected, inputs, position).dtype};
    if (given.dtype != expected.dtype || given.rank != expected.rank) {
      fail("{} is compiled as {}, but {} was given", argumentName(annotated, position), describe(expected),
           describe(given));
    }
    const int argument = static_cast<int>(position);
    if (tensor != nullptr) {
      if (tensor->device() != annotated.device && !isHostScalar(*tensor))
        checkDevice(argumentName(annotated, position), *tensor, annotated.device);
      operands.emplace_back(
          inputStage(argument, tensor->dtype(), tensor->sizes(), tensor->strides(), tensor->quantization()));
      continue;
    }
    Number number{
        .dtype = given.dtype, .value = scalarInput(expected, inputs, position).value, .varying = true};
    if (given.dtype == DType::Float64) number.runtime = inputStage(argument, DType::Float64, {}, {}).load({});
    operands.emplace_back(std::move(number));
  }
  return operands;
}

std::vector<Result> bindResults(const AnnotatedGraph& annotated, const CallArguments& passed,
                                const Program& program) {
  if (passed.outputs) checkCount("output", passed.outputs->size(), program.outputs.size());
  std::vector<Result> results;
  // Write-backs go first, so that a mutated input that is also returned is computed in place and then copied.
  for (const auto& [input, value] : program.writeBacks) {
    results.push_back({value, input->argument, input->strides, {input->argument}, {input->argument}});
  }
  int argument = static_cast<int>(annotated.inputs.size());
  for (const StageRef& value : program.outputs) {
    const Tensor* given = tensorAt(passed, argument);
    if (passed.outputs) checkOutput(argumentName(annotated, argument), given, *value, annotated.device);
    results.push_back(
        {value, argument++, given != nullptr ? given->strides() : contiguousStrides(value.shape())});
  }
  for (const Result& result : results) {
    const Tensor* tensor = tensorAt(passed, result.argument);
    if (tensor != nullptr && tensor->device() != annotated.device)
      checkDevice(argumentName(annotated, result.argument) + " is written, and", *tensor, annotated.device);
    if (tensor != nullptr && tensor->isReadOnly())
      fail("{} is written, but it is read-only", argumentName(annotated, result.argument));
    if (tensor != nullptr && repeatsElements(*tensor)) {
      fail("{} is written, and its strides {} make its elements overlap",
           argumentName(annotated, result.argument), str(tensor->strides()));
    }
  }
  for (const Overlap& overlap : passed.overlaps) applyOverlap(annotated, passed, overlap, results);
  return results;
}

std::vector<Extent> argumentExtents(const CallArguments& passed, const std::vector<Result>& results) {
  std::vector<bool> written(passed.inputs.size() + (passed.outputs ? passed.outputs->size() : 0));
  for (const Result& result : results) {
    if (result.argument < static_cast<int>(written.size())) written[result.argument] = true;
  }
  std::vector<Extent> extents;
  if (std::ranges::count(written, true) == 0) return extents;
  for (size_t argument = 0; argument < written.size(); ++argument) {
    const Tensor* tensor = tensorAt(passed, argument);
    if (tensor == nullptr || tensor->numel() == 0) continue;
    extents.push_back({static_cast<int>(argument),
                       byteSpan(tensor->sizes(), tensor->strides(), tensor->dtype()), written[argument]});
  }
  return extents;
}

std::vector<ArgumentFacts> argumentFacts(const AnnotatedGraph& annotated, const CallArguments& passed,
                                         const Program& program) {
  std::vector<ArgumentFacts> facts(annotated.inputs.size() + program.outputs.size());
  for (size_t argument = 0; argument < facts.size(); ++argument) {
    const Tensor* tensor = tensorAt(passed, argument);
    facts[argument].isScalar = tensor == nullptr && argument < annotated.inputs.size();
    facts[argument].isAligned =
        annotated.device.kind == Device::CUDA && (tensor == nullptr || isAligned(*tensor));
  }
  return facts;
}

}  // namespace frit
