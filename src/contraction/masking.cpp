#include "contraction/masking.h"

#include <algorithm>

namespace frit {
namespace {

/// Whether an instruction gives NaN whenever it uses operand `k` and that is NaN.
bool passesNan(const Instruction& instruction, size_t k) {
  constexpr std::array kArithmetic{Op::Cast, Op::Neg, Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Fma, Op::Tanh};
  if (!isFloating(instruction.dtype)) return false;
  if (instruction.op == Op::Select || instruction.op == Op::Store) return k > 0;
  return std::ranges::count(kArithmetic, instruction.op) > 0;
}

bool showsMaskOnNan(const FusedKernel& epilogue) {
  const Kernel& code = epilogue.code;
  std::vector<bool> usesSum(code.size());
  bool masks = false;
  for (size_t value = 0; value < code.size(); ++value) {
    const Instruction& instruction = code[value];
    usesSum[value] = instruction.op == Op::Load && instruction.slot + 1 == std::ssize(epilogue.forms);
    for (size_t k = 0; k < instruction.operands.size(); ++k) {
      if (instruction.operands[k] < 0 || !usesSum[instruction.operands[k]]) continue;
      if (!passesNan(instruction, k)) return false;
      usesSum[value] = true;
    }
    masks = masks || (usesSum[value] && instruction.op == Op::Select);
  }
  return masks && std::ranges::count(code, Op::Store, &Instruction::op) == 1;
}

bool ignoresMasked(const FusedKernel& rows, int scores) {
  // What each value is where the score is -inf, unless it is NaN, which reaches all of the row's results.
  enum Value : uint8_t { Unknown, SameInRow, MinusInfinity, Zero };
  std::vector<Value> values;
  const auto valueOf = [&](const Instruction& instruction) {
    const auto operand = [&](size_t k) { return values[instruction.operands[k]]; };
    const auto are = [&](Value a, Value b) { return operand(0) == a && operand(1) == b; };
    if (instruction.op == Op::Reduce) {
      const bool ignores = operand(0) == (instruction.combine == Op::Max ? MinusInfinity : Zero);
      return ignores && (instruction.combine == Op::Max || instruction.combine == Op::Add) ? SameInRow
                                                                                           : Unknown;
    }
    if (!instruction.inLoop) return SameInRow;
    switch (instruction.op) {
      case Op::Load: return rows.forms[instruction.slot].buffer == scores ? MinusInfinity : Unknown;
      case Op::Cast: return isFloating(instruction.dtype) ? operand(0) : Unknown;
      case Op::Sub: return are(MinusInfinity, SameInRow) ? MinusInfinity : Unknown;
      case Op::Exp: return operand(0) == MinusInfinity ? Zero : Unknown;
      case Op::Mul: return are(Zero, SameInRow) || are(SameInRow, Zero) ? Zero : Unknown;
      case Op::Div: return are(Zero, SameInRow) ? Zero : Unknown;
      case Op::Store: return operand(2) == Zero ? Zero : Unknown;
      default: return Unknown;
    }
  };
  for (const Instruction& instruction : rows.code) values.push_back(valueOf(instruction));
  const auto storesRow = [](const Instruction& store) { return store.op == Op::Store && store.inLoop; };
  return std::ranges::count(values, Unknown) == 0 && std::ranges::count_if(rows.code, storesRow) == 1;
}

}  // namespace

bool maySkipMasked(const Attention& attention, const FusedKernel& rows) {
  return showsMaskOnNan(attention.scores.epilogue) && ignoresMasked(rows, attention.handed[0]);
}

}  // namespace frit
