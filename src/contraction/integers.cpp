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
    const auto moves = [&](const Instruction& used, int axis) {
      const bool isReducedAway = axis >= static_cast<int>(kernel->parallelAxes) && !(*this)->inLoop;
      return used.hasForm() && !isReducedAway && kernel->forms[used.slot].strides[axis] != 0;
    };
    return std::ranges::any_of(
        dependencies(code, {number}, std::vector<bool>(code.size())), [&](ValueNumber used) {
          return std::ranges::any_of(axes, [&](int axis) { return moves(code[used], axis); });
        });
  }
};

/// What is stored in a temporary, if one kernel fills it with plain stores.
std::vector<Computed> contentsOf(int buffer, const Schedule& schedule) {
  if (buffer < 0 || schedule.buffers[buffer].kind != Buffer::Kind::Workspace) return {};
  std::vector<Computed> contents;
  for (const FusedKernel& kernel : schedule.kernels) {
    if (std::ranges::count(kernel.forms, buffer, &Form::buffer) == 0) continue;
    if (kernel.kind == FusedKernel::Kind::Routine) return {};
    for (const Instruction& each : kernel.code) {
      if (!each.hasEffect() || !each.hasForm() || kernel.forms[each.slot].buffer != buffer) continue;
      if (each.op != Op::Store || (!contents.empty() && contents[0].kernel != &kernel)) return {};
      contents.push_back({&kernel, each.operands[2]});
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
  if (value->op != Op::Load) return widenedByte(value) == byte;
  const std::vector<Computed> stored = contentsOf(value.kernel->forms[value->slot].buffer, schedule);
  return stored.size() == 1 && widenedByte(stored[0]) == byte;
}

/// The type of a centred byte, and its zero point or -1. That must stay the same along `axes`.
std::optional<std::pair<DType, ValueNumber>> centringOf(Computed value, const AxisList& axes,
                                                        const Schedule& schedule) {
  if (value->op == Op::Select && value.operand(2).constant() == 0.0)
    return centringOf(value.operand(1), axes, schedule);
  const std::optional<DType> byte = widenedByte(value->op == Op::Sub ? value.operand(0) : value);
  if (!byte) return {};
  if (value->op != Op::Sub) return std::pair{*byte, -1};
  if (!isZeroPoint(value.operand(1), *byte, schedule) || value.operand(1).movesAlong(axes)) return {};
  return std::pair{*byte, value->operands[1]};
}

}  // namespace

bool holdsCentredBytes(const Product& product, const Factor& factor, const Schedule& schedule) {
  if (factor.prologue)
    return centringOf({&*factor.prologue, factor.prologue->code.back().operands[2]}, product.depth, schedule)
        .has_value();
  const std::vector<Computed> stored = contentsOf(factor.form.buffer, schedule);
  if (stored.empty()) return false;
  AxisList axes(stored[0].kernel->extents.size());
  std::iota(axes.begin(), axes.end(), 0);
  const auto first = centringOf(stored[0], axes, schedule);
  return first && std::ranges::all_of(
                      stored, [&](Computed each) { return centringOf(each, axes, schedule) == first; });
}

}  // namespace frit
