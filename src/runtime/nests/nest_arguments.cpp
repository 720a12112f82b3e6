#include "runtime/nests/nest_arguments.h"

#include <algorithm>

#include "base/error.h"
#include "loopnest/schedule.h"
#include "runtime/devices.h"
#include "runtime/internals.h"
#include "runtime/overlap.h"

namespace frit {
namespace {

using loopnest::Machine;
using loopnest::Symbol;
using loopnest::SymbolRef;

void bindScalar(Machine& machine, const SymbolRef& variable, Arguments arguments, size_t position) {
  if (Internals::tensor(arguments, position) != nullptr)
    fail("{} takes a number, not a tensor", variable->name);
  const auto [dtype, value] = Internals::scalar(arguments, position);
  if (isFloating(dtype) && !isFloating(variable->dtype))
    fail("{} takes an integer, not a float", variable->name);
  machine.variables[variable] = convert(value, dtype, variable->dtype);
}

/// Gives a value to each variable that is one of the buffer's sizes or strides, unless it has one.
void bindTensor(Machine& machine, const SymbolRef& buffer, const Tensor* tensor, Device device) {
  if (tensor == nullptr) fail("{} takes a tensor, not a number", buffer->name);
  if (tensor->dtype() != buffer->dtype || tensor->sizes().size() != buffer->dims.size() ||
      tensor->device() != device) {
    fail("{} takes a {} tensor of rank {} on {}, not a {} tensor of rank {} on {}", buffer->name,
         name(buffer->dtype), buffer->dims.size(), str(device), name(tensor->dtype()), tensor->sizes().size(),
         str(tensor->device()));
  }
  if (isQuantized(buffer->dtype) && tensor->quantization() != buffer->quantization) {
    fail("{} takes a scale of {} and a zero point of {}", buffer->name, buffer->quantization.scale,
         buffer->quantization.zeroPoint);
  }
  machine.buffers.emplace(buffer, *tensor);
  for (const auto& [formulas, values] :
       {std::tie(buffer->dims, tensor->sizes()), std::tie(buffer->steps, tensor->strides())}) {
    for (size_t dim = 0; dim < values.size(); ++dim) {
      if (formulas[dim]->stage)
        machine.variables.emplace(loopnest::symbolOf(formulas[dim]), Scalar::ofInteger(values[dim]));
    }
  }
}

void checkLayout(Machine& machine, const Symbol& buffer, const Tensor& tensor) {
  const Shape sizes = machine.evaluate(buffer.dims);
  const Shape strides = machine.evaluate(buffer.steps);
  if (tensor.sizes() != sizes)
    fail("{} takes sizes {}, not {}", buffer.name, str(sizes), str(tensor.sizes()));
  for (size_t dim = 0; dim < sizes.size() && tensor.numel() > 0; ++dim) {
    if (sizes[dim] > 1 && tensor.strides()[dim] != strides[dim])
      fail("{} takes strides {}, not {}", buffer.name, str(strides), str(tensor.strides()));
  }
}

Tensor allocateBuffer(Machine& machine, const Symbol& buffer, Device device, void* stream) {
  const Shape sizes = machine.evaluate(buffer.dims);
  const Shape strides = machine.evaluate(buffer.steps);
  const DType dtype = storageType(buffer.dtype);
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; }))
    fail("{} would have the sizes {}", buffer.name, str(sizes));
  numel(sizes);
  const ByteSpan span = byteSpan(sizes, strides, dtype);
  const auto memory =
      std::make_shared<Tensor>(Queue{device, stream}.allocate({span.end - span.begin}, DType::UInt8));
  return Tensor::wrap(memory->data<uint8_t>() - span.begin, sizes, strides, dtype, device, memory);
}

}  // namespace

NestArguments::NestArguments(const loopnest::Nest& nest, std::vector<SymbolRef> inputs, Device device)
    : arguments_(std::move(inputs)), inputCount_(arguments_.size()), device_(device) {
  for (const SymbolRef& input : arguments_) {
    if (input->definition || input->role == Symbol::Role::Axis)
      fail("{} is computed, and cannot be an input", input->name);
    if (std::ranges::count(arguments_, input) > 1) fail("{} is listed twice as an input", input->name);
  }
  arguments_.insert(arguments_.end(), nest.outputs.begin(), nest.outputs.end());
  std::ranges::copy_if(arguments_, std::back_inserter(buffers_),
                       [](const SymbolRef& symbol) { return symbol->role == Symbol::Role::Buffer; });
  for (const SymbolRef& tensor : nest.tensors) {
    if (std::ranges::count(buffers_, tensor) == 0 && !loopnest::mainStoreOf(nest.root, tensor).empty())
      buffers_.push_back(tensor);
  }
  for (const SymbolRef& buffer : buffers_) {
    requireSupplied(buffer->dims, {});
    requireSupplied(buffer->steps, {});
  }
  for (const loopnest::Path& path : loopnest::allPaths(nest.root)) {
    requireSupplied({path.back()->value, path.back()->target, path.back()->axis.extent}, path);
    requireSupplied(path.back()->guards, path);
    if (path.back()->buffer) requireSupplied(path.back()->buffer->dims, path);
  }
}

void NestArguments::requireSupplied(const loopnest::Exprs& roots, const loopnest::Path& path) const {
  for (const Expr& node : loopnest::nodesIn(roots)) {
    const SymbolRef symbol = loopnest::symbolOf(node);
    const auto declares = [&](const loopnest::Statement* outer) {
      return outer->buffer == symbol || outer->axis.variable == symbol;
    };
    const auto supplies = [&](const SymbolRef& argument) {
      const auto isIt = [&](const Expr& formula) { return formula->stage == symbol; };
      return argument == symbol ||
             (symbol->role == Symbol::Role::Scalar &&
              (std::ranges::any_of(argument->dims, isIt) || std::ranges::any_of(argument->steps, isIt)));
    };
    if (symbol && !symbol->definition && std::ranges::none_of(path, declares) &&
        std::ranges::none_of(arguments_, supplies))
      fail("the nest uses {}, which is not among its inputs", symbol->name);
  }
}

Machine NestArguments::bind(Arguments inputs, Arguments outputs, void* stream) const {
  if (inputs.size() != inputCount_ || outputs.size() != arguments_.size() - inputCount_) {
    fail("expected {} inputs and {} outputs, got {} and {}", inputCount_, arguments_.size() - inputCount_,
         inputs.size(), outputs.size());
  }
  Machine machine;
  for (size_t k = 0; k < arguments_.size(); ++k) {
    if (arguments_[k]->role == Symbol::Role::Scalar) {
      bindScalar(machine, arguments_[k], inputs, k);
    } else {
      bindTensor(machine, arguments_[k],
                 k < inputCount_ ? Internals::tensor(inputs, k) : Internals::tensor(outputs, k - inputCount_),
                 device_);
    }
  }
  // The proofs of bounds and of independence rest on this.
  for (const auto& [variable, value] : machine.variables) {
    if (variable->dtype == DType::Int64 && (value.integer() < 0 || value.integer() > kMaxElements))
      fail("{} must be from 0 to {}, but is {}", variable->name, kMaxElements, value.integer());
  }
  for (const auto& [buffer, tensor] : machine.buffers) {
    checkLayout(machine, *buffer, tensor);
    for (const auto& [other, memory] : machine.buffers) {
      if (buffer->definition && other != buffer && shareElements(tensor, memory))
        fail("the output {} shares memory with {}", buffer->name, other->name);
    }
  }
  for (const SymbolRef& buffer : buffers_) {
    if (!machine.buffers.contains(buffer))
      machine.buffers.emplace(buffer, allocateBuffer(machine, *buffer, device_, stream));
    if (buffer->definition && machine.buffers.at(buffer).isReadOnly())
      fail("the output {} is read-only", buffer->name);
    if (buffer->definition && repeatsElements(machine.buffers.at(buffer)))
      fail("the strides of {} give several elements one address", buffer->name);
  }
  return machine;
}

}  // namespace frit
