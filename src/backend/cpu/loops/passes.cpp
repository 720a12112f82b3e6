#include <algorithm>

#include "backend/cpu/loops/printer.h"

namespace frit::cpu {
namespace {

/// Keeping a value costs a store and a load, so cheaper ones are computed again.
constexpr int kMinKeptCost = 3;

/// What it takes to compute a vector from memory, from scalars and from the values that are kept.
int recomputeCost(const Kernel& code, const Tuning& tuning, const std::vector<bool>& available,
                  ValueNumber value) {
  int cost = 0;
  for (const ValueNumber step : dependencies(code, {value}, available)) {
    const Instruction& instruction = code[step];
    const bool isWidening =
        instruction.op == Op::Cast && computeType(code[instruction.operands[0]].dtype) == instruction.dtype;
    if (instruction.op == Op::Load)
      cost += tuning.slots[instruction.slot].lanes == Lanes::Unit ? 1 : kMinKeptCost;
    if (!isWidening) cost += facts(instruction.op).cost;
  }
  return cost;
}

/// Walks back from `goals`, and keeps the first costly values that an earlier pass computes. `computedBy`
/// gives that pass for each value, or -1. Returns the vectors that remain to be computed.
std::vector<ValueNumber> keepFrontier(const Kernel& code, const Tuning& tuning,
                                      const std::vector<ValueNumber>& goals,
                                      const std::vector<int>& computedBy, std::vector<int>& keptBy) {
  std::vector<bool> available = vectorValues(code, tuning);
  available.flip();
  for (size_t value = 0; value < code.size(); ++value)
    available[value] = available[value] || keptBy[value] >= 0;
  std::vector<bool> needed(code.size());
  for (const ValueNumber goal : goals) {
    for (const ValueNumber operand : code[goal].operands) {
      if (operand >= 0) needed[operand] = true;
    }
  }
  std::vector<ValueNumber> remaining;
  for (auto value = static_cast<ValueNumber>(code.size()); value-- > 0;) {
    if (!needed[value] || available[value]) continue;
    if (computedBy[value] >= 0 && recomputeCost(code, tuning, available, value) >= kMinKeptCost) {
      keptBy[value] = computedBy[value];
      continue;
    }
    remaining.push_back(value);
    for (const ValueNumber operand : code[value].operands) {
      if (operand >= 0) needed[operand] = true;
    }
  }
  return remaining;
}

/// 0 for each value that is the same in all rows, and -1 for the others.
std::vector<int> computedOncePerTile(const Kernel& code, const Tuning& tuning) {
  std::vector<int> pass(code.size());
  for (size_t value = 0; value < code.size(); ++value) {
    if (code[value].hasForm() && !tuning.slots[code[value].slot].sameInAllRows) pass[value] = -1;
    for (const ValueNumber operand : code[value].operands) {
      if (operand >= 0 && pass[operand] < 0) pass[value] = -1;
    }
  }
  return pass;
}

/// Memory would idle in the passes that find a row in the cache, so those fetch the next row, each in
/// proportion to its cost. Where a row does not stay in the cache, each pass fetches what it uses itself.
std::vector<int> spreadPrefetches(const Kernel& code, const Tuning& tuning, const Passes& passes) {
  std::vector<int> prefetchedBy(code.size(), -1);
  if (!tuning.isLarge) return prefetchedBy;
  std::vector<int> firstUse(code.size(), 1);
  std::vector<int> costs(passes.goals.size(), 1);
  std::vector<bool> known(code.size());
  for (size_t pass = 0; pass < costs.size(); ++pass) {
    for (const ValueNumber value : dependencies(code, passes.goals[pass], known)) {
      known[value] = true;
      firstUse[value] = static_cast<int>(pass);
      costs[pass] += code[value].inLoop ? std::max(facts(code[value].op).cost, 1) : 0;
    }
  }
  for (size_t value = 0; value < code.size(); ++value) {
    if (!code[value].isAccess() || !tuning.slots[code[value].slot].prefetched) continue;
    prefetchedBy[value] = firstUse[value];
    if (!tuning.keeps) continue;
    const auto idlest = std::ranges::max_element(costs);
    prefetchedBy[value] = static_cast<int>(idlest - costs.begin());
    *idlest -= 2 * elementSize(code[value].dtype);
  }
  return prefetchedBy;
}

}  // namespace

Passes planPasses(const Kernel& code, const Tuning& tuning) {
  Passes passes{.goals = goalsByPass(code), .keptBy = std::vector<int>(code.size(), -1)};
  const std::vector<int> before = passesBefore(code);
  for (ValueNumber value = 0; value < static_cast<ValueNumber>(code.size()); ++value) {
    const bool reduces = code[value].op == Op::Reduce;
    if (!reduces && code[value].hasEffect() && !code[value].inLoop) passes.finalGoals.push_back(value);
    if (!reduces) continue;
    ++passes.reductions;
    passes.reducingPasses = std::max(passes.reducingPasses, before[value] + 1);
  }

  if (std::ranges::any_of(tuning.slots, &SlotTuning::sameInAllRows)) {
    keepFrontier(code, tuning, passes.finalGoals, computedOncePerTile(code, tuning), passes.keptBy);
  }
  std::vector<int> computedBy(code.size(), -1);
  for (int pass = 0; tuning.keeps && pass < static_cast<int>(passes.goals.size()); ++pass) {
    for (const ValueNumber value :
         keepFrontier(code, tuning, passes.goals[pass], computedBy, passes.keptBy)) {
      if (computedBy[value] < 0) computedBy[value] = pass;
    }
  }

  passes.prefetchedBy = spreadPrefetches(code, tuning, passes);
  passes.scratchArrays =
      static_cast<int>((tuning.alongRows ? 0 : passes.reductions) +
                       std::ranges::count_if(passes.keptBy, [](int pass) { return pass >= 0; }) +
                       std::ranges::count(tuning.slots, Lanes::Transposed, &SlotTuning::lanes));
  return passes;
}

}  // namespace frit::cpu
