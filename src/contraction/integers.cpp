#include "contraction/integers.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/tensor.h"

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

/// The least and the greatest of the integers that a value may be.
struct IntegerRange {
  double low, high;

  bool isWithin(double least, double most) const { return low >= least && high <= most; }
};

constexpr double kLargestByte = 255, kLargestNibble = 15;
constexpr int64_t kBlockSteps = 32;

std::optional<IntegerRange> rangeOfType(DType dtype) {
  if (dtype != DType::Int8 && dtype != DType::UInt8) return {};
  return IntegerRange{static_cast<double>(lowest(dtype).integer()),
                      static_cast<double>(highest(dtype).integer())};
}

/// Empty unless the value is an integer that every type of float holds, as those that bytes are unpacked to
/// are.
std::optional<IntegerRange> rangeOf(Computed value) {
  const auto checked = [&](IntegerRange range) {
    const IntegerRange fitting =
        rangeOfType(value->dtype).value_or(IntegerRange{-kLargestByte, kLargestByte});
    const bool fits = value->dtype != DType::Bool && range.isWithin(fitting.low, fitting.high);
    return fits ? range : rangeOfType(value->dtype);
  };
  if (value->op == Op::Constant || value->op == Op::Parameter) {
    const Scalar number = value->op == Op::Constant ? value->literal : value.kernel->parameters[value->slot];
    const double real = isFloating(value->dtype) ? number.real() : static_cast<double>(number.integer());
    return real == std::floor(real) ? checked({real, real}) : std::nullopt;
  }
  const bool isBinary = value->op == Op::And || value->op == Op::Xor || value->op == Op::Sub;
  const std::optional<IntegerRange> first =
      isBinary || value->op == Op::Cast ? rangeOf(value.operand(0)) : std::nullopt;
  const std::optional<IntegerRange> second = isBinary ? rangeOf(value.operand(1)) : std::nullopt;
  const auto isNibble = [](std::optional<IntegerRange> range) {
    return range && range->isWithin(0, kLargestNibble);
  };
  if (value->op == Op::Cast && first) return checked(*first);
  if (value->op == Op::Sub && first && second)
    return checked({first->low - second->high, first->high - second->low});
  if (value->op == Op::And ? isNibble(first) || isNibble(second) : isNibble(first) && isNibble(second))
    return checked({0, kLargestNibble});
  return rangeOfType(value->dtype);
}

/// For how many steps of the depth in a row the value stays the same.
int64_t steadySteps(Computed value, const Product& product) {
  int64_t steps = 1;
  for (auto axis = product.depth.rbegin(); axis != product.depth.rend() && !value.movesAlong({*axis}); ++axis)
    steps *= product.extents[*axis];
  return steps;
}

bool holdsNibbleBlocks(Computed value, const Product& product) {
  const bool hasZeros = value->op == Op::Sub && steadySteps(value.operand(1), product) % kBlockSteps == 0;
  const std::optional<IntegerRange> range = rangeOf(value),
                                    codes = hasZeros ? rangeOf(value.operand(0)) : range;
  return range && codes && range->isWithin(-kLargestNibble, kLargestNibble) &&
         codes->high - codes->low <= kLargestNibble;
}

/// The factor whose prologue stores another of its values, or 1.
Factor storing(Factor factor, std::optional<Computed> value) {
  Kernel& code = factor.prologue.value().code;
  if (!value)
    code.insert(code.end() - 1, {.op = Op::Constant, .dtype = DType::Float32, .literal = Scalar::ofReal(1)});
  code.back().operands[2] = value ? value->number : static_cast<ValueNumber>(code.size()) - 2;
  return factor;
}

}  // namespace

std::optional<ScaledIntegers> asScaledIntegers(const Product& product, const Factor& factor) {
  if (!factor.prologue) return {};
  const Computed value{&*factor.prologue, factor.prologue->code.back().operands[2]};
  const bool isScaled = value->op == Op::Mul;
  const int side = isScaled && !rangeOf(value.operand(0)) ? 1 : 0;
  const Computed integers = isScaled ? value.operand(side) : value;
  const std::optional<Computed> scales = isScaled ? std::optional(value.operand(1 - side)) : std::nullopt;
  const int64_t depth = product.count(product.depth), steady = scales ? steadySteps(*scales, product) : depth;
  const std::optional<IntegerRange> range = rangeOf(integers);
  const bool areNibbles = steady % kBlockSteps == 0 && holdsNibbleBlocks(integers, product);
  if (!areNibbles && !(steady == depth && range && range->isWithin(INT8_MIN, INT8_MAX))) return {};
  return ScaledIntegers{storing(factor, integers), storing(factor, scales), areNibbles};
}

bool holdsUnsignedBytes(int buffer, const Schedule& schedule) {
  const std::vector<Computed> stored = contentsOf(buffer, schedule);
  return !stored.empty() && std::ranges::all_of(stored, [](Computed each) {
    const std::optional<IntegerRange> range = rangeOf(each);
    return range && range->isWithin(0, UINT8_MAX);
  });
}

bool holdsSignedBytes(const Factor& factor, const Schedule& schedule) {
  if (!factor.prologue) return false;
  const Computed value{&*factor.prologue, factor.prologue->code.back().operands[2]};
  if (const std::optional<IntegerRange> range = rangeOf(value); range && range->isWithin(INT8_MIN, INT8_MAX))
    return true;
  if (value->op != Op::Sub || widenedByte(value.operand(0)) != DType::Int8) return false;
  Computed zero = value.operand(1);
  while (zero->op == Op::Cast) zero = zero.operand(0);
  if (zero->op != Op::Load) return false;
  const std::optional<Tensor>& zeros = schedule.buffers[zero.kernel->forms[zero->slot].buffer].tensor;
  if (!zeros) return false;
  const ByteSpan span = byteSpan(zeros->sizes(), zeros->strides(), zeros->dtype());
  const char* const bytes = static_cast<const char*>(zeros->data());
  return std::all_of(bytes + span.begin, bytes + span.end, [](char byte) { return byte == 0; });
}

bool holdsCentredBytes(const Product& product, const Factor& factor, const Schedule& schedule) {
  if (!factor.prologue && factor.dtype == DType::UInt8) return true;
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
