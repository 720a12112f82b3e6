#include "backend/cpu/stand_ins.h"

#include <algorithm>
#include <limits>

namespace frit::cpu {
namespace {

bool transposes(const Tuning& tuning) {
  return std::ranges::count(tuning.slots, Lanes::Transposed, &SlotTuning::lanes) > 0;
}

/// A chunk, a block and a compensated sum each round in their own way. A short row is the same single block
/// either way, but a column's blocks follow from whether it is transposed.
Digest familyOf(const Kernel& code, const Tuning& tuning) {
  const bool sumsColumns = !tuning.alongRows && std::ranges::any_of(code, [](const Instruction& each) {
    return each.op == Op::Reduce && isFloating(each.dtype) &&
           (each.combine == Op::Add || each.combine == Op::Mul);
  });
  Tuning order = generalised(tuning);
  order.splits = tuning.splits;
  order.isShort = sumsColumns && tuning.isShort;
  order.keeps = sumsColumns && transposes(tuning);
  return keyOf(code, order);
}

/// `boldest` assumes all that the strides allow, however small the kernel is.
bool serves(const Tuning& other, const Tuning& wanted, const Tuning& boldest) {
  if ((other.keeps && !wanted.keeps) || (other.isNarrow && !wanted.isNarrow) ||
      (other.alongRows && other.isShort && !wanted.isShort)) {
    return false;
  }
  return std::ranges::equal(other.slots, boldest.slots, [](const SlotTuning& has, const SlotTuning& may) {
    if (has.sameInAllRows && !may.sameInAllRows) return false;
    return has.lanes == Lanes::Strided ||
           (has.lanes == may.lanes && has.stride == may.stride && has.nextStore == may.nextStore &&
            has.followsStore == may.followsStore);
  });
}

}  // namespace

bool StandIns::note(const Kernel& code, const Tuning& tuning) {
  const Digest key = familyOf(code, tuning);
  std::shared_ptr<Family> family = families_.find(key);
  if (!family) family = families_.insert(key, std::make_shared<Family>());
  const std::lock_guard lock(family->mutex);
  if (std::ranges::count(family->tunings, tuning) == 0) family->tunings.push_back(tuning);
  return family->tunings.size() > 1;
}

void StandIns::replace(const FusedKernel& kernel, Choice& choice, CompilingSupply& supply) {
  const std::shared_ptr<Family> family = families_.find(familyOf(kernel.code, choice.tuning));
  if (!family || supply.isLoaded(keyOf(kernel.code, choice.tuning))) return;
  std::unique_lock lock(family->mutex);
  std::vector<Tuning> tunings = family->tunings;
  lock.unlock();
  const Tuning boldest = tune(kernel, supply.target(), std::numeric_limits<int64_t>::max()).tuning;
  const auto found = std::ranges::find_if(tunings, [&](const Tuning& other) {
    return serves(other, choice.tuning, boldest) && supply.isLoaded(keyOf(kernel.code, other));
  });
  if (found != tunings.end()) choice.tuning = std::move(*found);
}

}  // namespace frit::cpu
