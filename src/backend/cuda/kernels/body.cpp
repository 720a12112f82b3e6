#include "backend/cuda/kernels/body.h"

#include <algorithm>

#include "base/error.h"
#include "emit/templates.h"

namespace frit::cuda {
namespace {

/// What a store writes. It rounds to a half type by itself, so a cast that only does that is passed over.
ValueNumber beforeRounding(const Kernel& code, const Instruction& store) {
  const Instruction& cast = code[store.operands[2]];
  const bool onlyRounds = cast.op == Op::Cast && cast.dtype == store.dtype && isHalf(cast.dtype) &&
                          code[cast.operands[0]].dtype == DType::Float32;
  return onlyRounds ? cast.operands[0] : store.operands[2];
}

}  // namespace

BodyPrinter::BodyPrinter(const FusedKernel& kernel, const Tuning& tuning, const StepContext& context,
                         Params& params)
    : Printer(kernel.code, std::vector<bool>(kernel.code.size()), context.job.origins),
      kernel_(kernel),
      tuning_(tuning),
      context_(context),
      params_(params) {}

std::string BodyPrinter::stride(int slot, int axis) {
  const int64_t value = axis < 0 ? 0 : kernel_.forms[slot].strides[axis];
  if (value == 0 || value == 1) return std::to_string(value);
  return params_.number("I", fmt::format("s{}_{}", slot, axis), value);
}

/// Empty, or as " + (k0 * p.s3_0 + k1)".
std::string BodyPrinter::offset(int slot) {
  std::string terms;
  for (int axis = 0; axis < std::ssize(kernel_.extents); ++axis) {
    const std::string factor = stride(slot, axis);
    if (factor == "0") continue;
    terms += fmt::format("{}k{}{}", terms.empty() ? "" : " + ", axis, factor == "1" ? "" : " * " + factor);
  }
  return terms.empty() ? "" : " + (" + terms + ")";
}

bool BodyPrinter::variesByLane(int slot) const {
  return tuning_.lanes > 1 && kernel_.forms[slot].strides[tuning_.laneAxis] != 0;
}

std::string BodyPrinter::laneOffset(int slot) {
  if (!variesByLane(slot)) return "";
  const std::string factor = stride(slot, tuning_.laneAxis);
  return fmt::format(" + {}{}", tuning_.ragged ? "existing(l, n)" : "l", factor == "1" ? "" : " * " + factor);
}

std::string BodyPrinter::address(ValueNumber value) {
  const Instruction& access = kernel_.code[value];
  const std::string pointer = params_.pointer(
      fmt::format("{}{}", access.op == Op::Load ? "const " : "", elementType(access.dtype)),
      fmt::format("m{}", access.slot), context_.addressOf(kernel_.forms[access.slot], access.dtype));
  return pointer + offset(access.slot);
}

bool BodyPrinter::loadsPack(ValueNumber value) const {
  if (kernel_.code[value].op != Op::Load) return false;
  const Access access = tuning_.slots[kernel_.code[value].slot].access;
  return access == Access::Strided || access == Access::Packed;
}

std::string BodyPrinter::packType(ValueNumber value) const {
  const Instruction& access = kernel_.code[value];
  return fmt::format("Pack<{}, {}>", elementType(access.dtype), variesByLane(access.slot) ? "L" : "1");
}

std::string BodyPrinter::loadPack(ValueNumber value) {
  const int slot = kernel_.code[value].slot;
  const std::string from = address(value);
  if (!variesByLane(slot)) return fmt::format("splat<1>(*({}))", from);
  if (tuning_.slots[slot].access == Access::Packed) return fmt::format("loadPacked<L>({}, n)", from);
  return fmt::format("loadStrided<L>({}, {}, n)", from, stride(slot, tuning_.laneAxis));
}

std::string BodyPrinter::load(ValueNumber value) {
  const Instruction& instruction = kernel_.code[value];
  const auto [extra, guard, unused] = instruction.operands;
  const int slot = instruction.slot;
  std::string element;
  if (loadsPack(value)) {
    element = fmt::format("in{}{}[{}]", slot, tuning_.slots[slot].held ? "[u]" : "",
                          variesByLane(slot) ? "l" : "0");
  } else if (tuning_.slots[slot].access == Access::Tiled) {
    element = fmt::format("tile{}[column + l][row]", slot);
  } else if (tuning_.slots[slot].access == Access::Scalar) {
    element = params_.scalar(fmt::format("m{}", slot), context_.addressOf(kernel_.forms[slot].buffer));
  } else {
    element = address(value);
    element = fmt::format("({}{})[{}]", element, laneOffset(slot), extra < 0 ? "0" : name(extra));
  }
  return guard < 0 ? fmt::format("widen({})", element)
                   : fmt::format("{} ? widen({}) : {}(0)", name(guard), element, type(value));
}

std::string BodyPrinter::parameter(ValueNumber value) {
  const Instruction& instruction = kernel_.code[value];
  const Scalar given = kernel_.parameters[instruction.slot];
  const bool isSingle = computeType(instruction.dtype) == DType::Float32;
  return params_.number(type(value), fmt::format("c{}", instruction.slot),
                        isSingle ? std::bit_cast<int32_t>(static_cast<float>(given.real())) : given.bits);
}

std::string BodyPrinter::carry(ValueNumber value) {
  const Kernel& code = kernel_.code;
  const auto reduce = std::ranges::find_if(
      code, [&](const Instruction& other) { return other.op == Op::Reduce && other.operands[1] == value; });
  const std::string carried = fmt::format("r{}[l]", reduce - code.begin());
  if (tuning_.scanned < 0) return carried;
  const Instruction& step = code[tuning_.scanned];
  return fmt::format("scanTeam<kTeam, {0}>(active ? {1} : {2}, {3}, {2})", combinerName(step.op),
                     name(step.operands[step.operands[0] == value ? 1 : 0]),
                     literalText(step.dtype, identity(step.op, step.dtype)), carried);
}

std::string BodyPrinter::check(ValueNumber value, const std::string& condition) {
  const auto [checked, ok, guard] = kernel_.code[value].operands;
  const int slot = kernel_.code[value].slot;
  FailureReport report;
  if (context_.gpu != nullptr)
    report = failureReport(context_.gpu->index(), context_.job.describe(kernel_.failures[slot]));
  const std::string flag = params_.pointer("int", "failure", {.offset = report.flag});
  const std::string code = params_.number("int", fmt::format("code{}", slot), report.code);
  return fmt::format("if (!{}{}{}) *{} = {};\n", name(ok), guard < 0 ? "" : " && " + name(guard),
                     condition.empty() ? "" : " && " + condition, flag, code) +
         define(value, kNoCopy, fmt::format("{} ? {} : {}(0)", name(ok), name(checked), type(value)));
}

/// The expression for an instruction without an effect.
std::string BodyPrinter::compute(ValueNumber value) {
  const Instruction& instruction = kernel_.code[value];
  const auto [a, b, c] = instruction.operands;
  switch (instruction.op) {
    case Op::Parameter: return parameter(value);
    case Op::Load: return load(value);
    case Op::Carry: return carry(value);
    case Op::Reduce: return fmt::format("r{}[l % R]", value);
    case Op::Index: {
      std::string sum =
          params_.number("I", fmt::format("x{}", instruction.slot), kernel_.forms[instruction.slot].offset);
      sum += offset(instruction.slot);
      return sum + laneOffset(instruction.slot);
    }
    case Op::Div:
    case Op::Rem:
      if (kernel_.code[b].op != Op::Parameter || isFloating(instruction.dtype)) break;
      if (const int64_t divisor = kernel_.parameters[kernel_.code[b].slot].integer(); divisor > 0) {
        return fmt::format(
            "{}({}, {})", facts(instruction.op).name, name(a),
            params_.divisor(fmt::format("by{}", b), divisor, instruction.dtype == DType::Int64));
      }
      break;
    default: break;
  }
  return expression(value, kNoCopy);
}

/// What `wanted` need, given the results of reductions. In a shared scan, the carry needs the term.
BodyPrinter::Values BodyPrinter::inOrder(const Values& wanted) const {
  Kernel cut = kernel_.code;
  for (Instruction& instruction : cut) {
    if (instruction.op == Op::Reduce || instruction.op == Op::Carry) instruction.operands = {-1, -1, -1};
  }
  std::vector<bool> known(cut.size());
  Values order;
  if (std::ranges::count(dependencies(cut, wanted, known), tuning_.scanned) > 0) {
    const auto [a, b, c] = cut[tuning_.scanned].operands;
    order = dependencies(cut, {cut[a].op == Op::Carry ? b : a}, known);
    for (const ValueNumber value : order) known[value] = true;
  }
  std::ranges::copy(dependencies(cut, wanted, known), std::back_inserter(order));
  return order;
}

std::string BodyPrinter::lanes(const Values& wanted, const char* count, const std::string& condition,
                               const std::string& after) {
  const std::string guard = condition.empty() ? "" : "if (" + condition + ") ";
  std::string before;
  std::string body;
  std::string stores;
  for (const ValueNumber value : inOrder(wanted)) {
    const Instruction& instruction = kernel_.code[value];
    const int slot = instruction.slot;
    if (loadsPack(value) && instruction.inLoop && !tuning_.slots[slot].held)
      before += fmt::format("const auto in{} = {};\n", slot, loadPack(value));
    if (instruction.op == Op::Check) {
      body += check(value, condition);
    } else if (instruction.op == Op::Store) {
      const ValueNumber extra = instruction.operands[0];
      const ValueNumber stored = beforeRounding(kernel_.code, instruction);
      const std::string element =
          fmt::format("element<{}>({})", elementType(instruction.dtype), name(stored));
      const std::string to = address(value);
      if (!variesByLane(slot)) {
        body += fmt::format("{}({})[{}] = {};\n", guard, to, extra < 0 ? "0" : name(extra), element);
        continue;
      }
      before += fmt::format("{} out{};\n", packType(value), slot);
      body += fmt::format("out{}[l] = {};\n", slot, element);
      stores += tuning_.slots[slot].access == Access::Packed
                    ? fmt::format("{}storePacked({}, out{}, n);\n", guard, to, slot)
                    : fmt::format("{}storeStrided({}, {}, out{}, n);\n", guard, to,
                                  stride(slot, tuning_.laneAxis), slot);
    } else if (instruction.op != Op::Constant) {
      body += define(value, kNoCopy, compute(value));
    }
  }
  return fillTemplate("cuda/lanes.cu",
                      {{"before", before}, {"count", count}, {"body", body + after}, {"after", stores}});
}

}  // namespace frit::cuda
