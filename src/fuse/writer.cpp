#include "fuse/writer.h"

#include <algorithm>

namespace frit {

bool KernelWriter::isConstant(ValueNumber value, int64_t bits) const {
  return value >= 0 && code_[value].op == Op::Constant && code_[value].literal.bits == bits;
}

// Only guards are simplified. Arithmetic is left alone, since x * 0 and x + 0 are not what they seem.
ValueNumber KernelWriter::simplify(const Instruction& instruction) {
  const auto [a, b, c] = instruction.operands;
  const bool isBool = instruction.dtype == DType::Bool;
  if (instruction.op == Op::Select && code_[a].op == Op::Constant) return isConstant(a, 0) ? c : b;
  if (instruction.op == Op::Load && isConstant(b, 0)) return constant(instruction.dtype, 0);
  if (instruction.op == Op::Check && isConstant(c, 0)) return constant(instruction.dtype, 0);
  if (instruction.op == Op::And && isBool) {
    if (a == b || isConstant(a, 0) || isConstant(b, 1)) return a;
    if (isConstant(b, 0) || isConstant(a, 1)) return b;
  }
  if (instruction.op == Op::Lt && code_[a].op == Op::Index && isConstant(b, 0)) {
    const Range range = addresses_[code_[a].slot].offset.range();
    const bool fits = range.low >= INT32_MIN && range.high <= INT32_MAX;
    if (fits && (range.high < 0 || range.low >= 0)) return constant(DType::Bool, range.high < 0 ? 1 : 0);
  }
  return -1;
}

ValueNumber KernelWriter::add(Instruction instruction) {
  if (instruction.op == Op::Load && isConstant(instruction.operands[1], 1)) instruction.operands[1] = -1;
  if (const ValueNumber simpler = simplify(instruction); simpler >= 0) return simpler;
  for (const ValueNumber operand : instruction.operands) {
    instruction.inLoop = instruction.inLoop || (operand >= 0 && code_[operand].inLoop);
  }
  if (instruction.op == Op::Reduce) instruction.inLoop = false;
  if (instruction.origin < 0) instruction.origin = origin;
  words_.clear();
  spell(instruction, words_);
  const auto [entry, isNew] = numbers_.try_emplace(digestOf(words_), code_.size());
  if (isNew) code_.push_back(instruction);
  return entry->second;
}

ValueNumber KernelWriter::add(Instruction instruction, int buffer, const Index& offset) {
  for (const Term& term : offset.terms())
    instruction.inLoop = instruction.inLoop || axes_.reduced[term.variable];
  const uint64_t hash = mixHash(offset.hash(), buffer);
  auto [known, end] = addressSlots_.equal_range(hash);
  while (known != end &&
         (addresses_[known->second].buffer != buffer || addresses_[known->second].offset != offset))
    ++known;
  if (known == end) {
    known = addressSlots_.emplace(hash, addresses_.size());
    addresses_.push_back({buffer, offset});
  }
  instruction.slot = known->second;
  return add(instruction);
}

ValueNumber KernelWriter::apply(Op op, DType dtype, ValueNumber a, ValueNumber b, ValueNumber c) {
  return add({.op = op, .dtype = dtype, .operands = {a, b, c}});
}

ValueNumber KernelWriter::constant(DType dtype, int64_t value) {
  return add({.dtype = dtype, .literal = convert(Scalar::ofInteger(value), DType::Int64, dtype)});
}

ValueNumber KernelWriter::parameter(DType dtype, Scalar value) {
  parameters_.push_back(value);
  return add({.op = Op::Parameter, .dtype = dtype, .slot = static_cast<int>(parameters_.size()) - 1});
}

int KernelWriter::failure(Failure failure) {
  failures_.push_back(failure);
  return static_cast<int>(failures_.size()) - 1;
}

FusedKernel KernelWriter::finish() const {
  FusedKernel kernel{.failures = failures_};
  std::vector<size_t> axes;
  for (const bool reduced : {false, true}) {
    kernel.parallelAxes = axes.size();
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      if (axes_.reduced[axis] == reduced && axes_.extents[axis] > 1) axes.push_back(axis);
    }
  }
  for (const size_t axis : axes) kernel.extents.push_back(axes_.extents[axis]);

  std::vector<ValueNumber> effects;
  for (ValueNumber value = 0; value < static_cast<ValueNumber>(code_.size()); ++value) {
    if (code_[value].hasEffect()) effects.push_back(value);
  }
  std::vector<ValueNumber> order = dependencies(code_, effects, std::vector<bool>(code_.size()));
  std::stable_partition(order.begin(), order.end(),
                        [&](ValueNumber value) { return code_[value].op != Op::Store; });

  std::vector<ValueNumber> renamed(code_.size());
  kernel.code.reserve(order.size());
  for (const ValueNumber value : order) {
    Instruction instruction = code_[value];
    for (ValueNumber& operand : instruction.operands) operand = operand < 0 ? -1 : renamed[operand];
    if (instruction.op == Op::Parameter) {
      kernel.parameters.push_back(parameters_[instruction.slot]);
      instruction.slot = static_cast<int>(kernel.parameters.size()) - 1;
    } else if (instruction.hasForm()) {
      const auto& [buffer, offset] = addresses_[instruction.slot];
      Form& form = kernel.forms.emplace_back(Form{buffer, offset.constant(), Shape(axes.size())});
      for (size_t k = 0; k < axes.size(); ++k)
        form.strides[k] = offset.coefficient(static_cast<int>(axes[k]));
      instruction.slot = static_cast<int>(kernel.forms.size()) - 1;
    }
    renamed[value] = static_cast<ValueNumber>(kernel.code.size());
    kernel.code.push_back(instruction);
  }
  return kernel;
}

}  // namespace frit
