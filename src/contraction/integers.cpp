#include "contraction/integers.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace frit {
namespace {

/// One instruction of a kernel.
struct Computed {
  const FusedKernel* kernel;
  ValueNumber number;

  const Instruction* operator->() const { return &kernel->code[number]; }
  Computed operand(int position) const { return {kernel, (*this)->operands.at(position)}; }

  std::optional<double> constant() const {
    if ((*this)->dtype != DType::Float32) return {};
    if ((*this)->op == Op::Constant) return (*this)->literal.real();
    if ((*this)->op == Op::Parameter) return kernel->parameters[(*this)->slot].real();
    return {};
  }

  bool movesAlong(const AxisList& axes) const {
    const Kernel& code = kernel->code;
    return std::ranges::any_of(dependencies(code, {number}, std::vector<bool>(code.size())),
                               [&](ValueNumber used) {
                                 return code[used].hasForm() && std::ranges::any_of(axes, [&](int axis) {
                                          return kernel->forms[code[used].slot].strides[axis] != 0;
                                        });
                               });
  }
};

/// What a temporary holds, if one store fills it.
std::optional<Computed> contentsOf(int buffer, const Schedule& schedule) {
  if (buffer < 0 || schedule.buffers[buffer].kind != Buffer::Kind::Workspace) return {};
  std::optional<Computed> contents;
  for (const FusedKernel& kernel : schedule.kernels) {
    if (std::ranges::count(kernel.forms, buffer, &Form::buffer) == 0) continue;
    if (kernel.kind == FusedKernel::Kind::Routine) return {};
    for (const Instruction& each : kernel.code) {
      if (!each.hasEffect() || !each.hasForm() || kernel.forms[each.slot].buffer != buffer) continue;
      if (each.op != Op::Store || contents) return {};
      contents = {&kernel, each.operands[2]};
    }
  }
  return contents;
}

/// The type of the byte that the value widens, if it does.
std::optional<DType> widenedByte(Computed value) {
  if (value->op != Op::Cast) return {};
  const DType from = value.operand(0)->dtype;
  if (from == DType::Int8 || from == DType::UInt8) return from;
  return from == DType::Int32 ? widenedByte(value.operand(0)) : std::nullopt;
}

bool isZeroPoint(Computed value, DType byte, const Schedule& schedule) {
  if (const std::optional<double> zero = value.constant()) {
    return *zero == std::floor(*zero) && *zero >= static_cast<double>(lowest(byte).integer()) &&
           *zero <= static_cast<double>(highest(byte).integer());
  }
  const std::optional<Computed> stored =
      value->op == Op::Load ? contentsOf(value.kernel->forms[value->slot].buffer, schedule) : std::nullopt;
  return widenedByte(stored.value_or(value)) == byte;
}

/// The zero point must stay the same along `axes`.
bool isCentredByte(Computed value, const AxisList& axes, const Schedule& schedule) {
  if (value->op == Op::Select && value.operand(2).constant() == 0.0)
    return isCentredByte(value.operand(1), axes, schedule);
  if (value->op != Op::Sub) return widenedByte(value).has_value();
  const std::optional<DType> byte = widenedByte(value.operand(0));
  return byte && isZeroPoint(value.operand(1), *byte, schedule) && !value.operand(1).movesAlong(axes);
}

}  // namespace

bool holdsCentredBytes(const Product& product, const Factor& factor, const Schedule& schedule) {
  if (factor.prologue)
    return isCentredByte({&*factor.prologue, factor.prologue->code.back().operands[2]}, product.depth,
                         schedule);
  const std::optional<Computed> stored = contentsOf(factor.form.buffer, schedule);
  if (!stored) return false;
  AxisList axes(stored->kernel->extents.size());
  std::iota(axes.begin(), axes.end(), 0);
  return isCentredByte(*stored, axes, schedule);
}

}  // namespace frit
