#include "expr/kernel.h"

#include <algorithm>

namespace frit {

void spell(const Instruction& instruction, std::vector<int64_t>& words) {
  const auto& [op, dtype, combine, inLoop, operands, slot, literal, origin] = instruction;
  const int kind =
      static_cast<int>(op) << 24 | static_cast<int>(dtype) << 16 | static_cast<int>(combine) << 8;
  words.insert(words.end(),
               {kind | (inLoop ? 1 : 0), operands[0], operands[1], operands[2], slot, literal.bits});
}

std::vector<int> passesBefore(const Kernel& kernel) {
  std::vector<int> passes(kernel.size());
  for (size_t value = 0; value < kernel.size(); ++value) {
    for (const ValueNumber operand : kernel[value].operands) {
      if (operand < 0) continue;
      passes[value] = std::max(passes[value], passes[operand] + (kernel[operand].op == Op::Reduce ? 1 : 0));
    }
  }
  return passes;
}

std::vector<std::vector<ValueNumber>> goalsByPass(const Kernel& kernel) {
  std::vector<std::vector<ValueNumber>> goals;
  const std::vector<int> before = passesBefore(kernel);
  for (ValueNumber value = 0; value < std::ssize(kernel); ++value) {
    if (kernel[value].op != Op::Reduce && !(kernel[value].hasEffect() && kernel[value].inLoop)) continue;
    goals.resize(std::max<size_t>(goals.size(), before[value] + 1));
    goals[before[value]].push_back(value);
  }
  return goals;
}

int64_t costOf(const Kernel& kernel) {
  int64_t cost = 0;
  for (const Instruction& instruction : kernel)
    cost += instruction.isAccess() ? 2 : facts(instruction.op).cost;
  return cost;
}

std::vector<ValueNumber> dependencies(const Kernel& kernel, const std::vector<ValueNumber>& wanted,
                                      const std::vector<bool>& known) {
  std::vector<bool> needed(kernel.size());
  for (const ValueNumber value : wanted) needed[value] = true;
  std::vector<ValueNumber> order;
  for (auto value = static_cast<ValueNumber>(kernel.size()); value-- > 0;) {
    if (!needed[value] || known[value]) continue;
    order.push_back(value);
    for (const ValueNumber operand : kernel[value].operands) {
      if (operand >= 0) needed[operand] = true;
    }
  }
  std::ranges::reverse(order);
  return order;
}

}  // namespace frit
