#include "lower/lower_op.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "lower/op_table.h"
#include "lower/values/movement.h"

namespace frit {
namespace {

/// Only a user's op that calls itself nests this deep.
constexpr size_t kMaxOpNesting = 100;

/// An in-place op's result as its first operand must hold it.
StageRef fitToSelf(const StageRef& result, const StageRef& self) {
  if (result.shape() != self.shape()) {
    fail("the result of shape {} does not fit in place in shape {}", str(result.shape()), str(self.shape()));
  }
  const DType from = result.dtype();
  const DType to = self.dtype();
  if (from == to) return result;
  if ((isFloating(from) && !isFloating(to)) || to == DType::Bool) {
    fail("the result of dtype {} cannot be cast in place to {}", name(from), name(to));
  }
  return broadcastAs(result, self.shape(), to);
}

}  // namespace

std::string outOfPlaceName(std::string_view name) {
  if (!name.ends_with('_')) return {};
  if (!name.ends_with("__")) return std::string(name.substr(0, name.size() - 1));
  constexpr std::string_view kPrefix = "aten::__i";
  return name.starts_with(kPrefix) ? fmt::format("aten::__{}", name.substr(kPrefix.size())) : std::string();
}

Operand Call::op(std::string_view name, Operand::List operands) const {
  if (!lowering_.knows(name)) fail("it calls {}, which is unknown", name);
  return lowering_.apply(name, std::move(operands));
}

Lowering::Lowering(Program& program, Device::Kind device, bool trackAliases, Cuts* cuts)
    : program_(program), device_(device), table_(OpTable::current()), aliases_(trackAliases), cuts_(cuts) {}

Operand Lowering::admit(const Operand& input) {
  if (input.isNumber()) {
    Number number = input.number();
    number.varying = true;
    if (number.runtime) {
      number.read = this;
      admit(StageRef(number.runtime->stage));
    }
    return number;
  }
  if (input.isTensor()) {
    const StageRef tensor = input.tensor();
    tensor->id = -1;  // An earlier attempt may have numbered it.
    commit(aliases_.allocate(tensor, tensor->strides), "input", 0);
  }
  return input;
}

bool Lowering::knows(std::string_view name) const {
  return table_->find(name) != nullptr || table_->find(outOfPlaceName(name)) != nullptr;
}

const Overload& Lowering::resolve(std::string_view name, const OpEntry& entry,
                                  const Operand::List& operands) const {
  for (const OpEntry* named = &entry; named != nullptr; named = table_->next(*named)) {
    for (const Overload& overload : named->overloads) {
      if (overload.schema.fits(operands)) return overload;
    }
  }
  std::vector<std::string> expected = table_->describe(name).schemas;
  for (std::string& schema : expected) schema.erase(0, schema.find('('));
  std::vector<const char*> given;
  for (const Operand& operand : operands) given.push_back(kindName(operand));
  fail("expected operands {}, got ({})", fmt::join(expected, " or "), fmt::join(given, ", "));
}

Operand Lowering::run(const OpEntry& entry, const Overload& overload, const Call& call) {
  if (running_.size() > kMaxOpNesting) fail("ops are nested more than {} deep", kMaxOpNesting);
  const auto runAs = [&](const Override* marker, const Lower& lower) {
    running_.push_back(marker);
    try {
      Operand result = lower(call);
      running_.pop_back();
      return result;
    } catch (...) {
      running_.pop_back();
      throw;
    }
  };
  // Arithmetic on sizes never reaches a device.
  const OpEntry* first = overload.opClass == OpClass::Folded ? nullptr : &entry;
  for (const OpEntry* named = first; named != nullptr; named = table_->next(*named)) {
    for (const Override& candidate : named->overrides) {
      // An override that calls its own op gets the next lowering in line.
      if (candidate.device != device_ || std::ranges::count(running_, &candidate) != 0) continue;
      Operand result = runAs(&candidate, candidate.lower);
      if (result.isNone()) continue;
      program_.counters.push_back(candidate.counter);
      return result;
    }
  }
  return runAs(nullptr, overload.lower);
}

Operand Lowering::apply(std::string_view name, Operand::List operands) {
  const OpEntry* entry = table_->find(name);
  if (entry == nullptr) return applyInPlace(name, std::move(operands));
  const Overload& overload = resolve(name, *entry, operands);
  overload.schema.appendDefaults(operands);
  const bool folded = overload.opClass == OpClass::Folded;
  if (aliases_.enabled()) {
    // A folded op passes the handles in a list along, and must see the list itself.
    for (Operand& operand : operands) {
      if (!folded || !operand.isList()) operand = aliases_.current(operand);
    }
  }
  const Call call(*this, std::move(operands));
  Operand result = run(*entry, overload, call);
  // Only the class of the outermost op says what its results alias.
  if (aliases_.enabled() && !folded && running_.empty()) {
    aliases_.record(name, overload.opClass, call.operands(), result);
  }
  return result;
}

Operand Lowering::applyInPlace(std::string_view name, Operand::List operands) {
  const std::string pure = outOfPlaceName(name);
  if (operands.empty() || !operands[0].isTensor()) return apply(pure, std::move(operands));
  aliases_.require();
  const OpEntry& entry = *table_->find(pure);
  const Overload& overload = resolve(pure, entry, operands);
  overload.schema.appendDefaults(operands);
  for (Operand& operand : operands) operand = aliases_.current(operand);
  const Call call(*this, std::move(operands));
  const StageRef self = call[0].tensor();
  const StageRef result = run(entry, overload, call).tensor();
  if (overload.opClass == OpClass::View) {
    aliases_.record(pure, overload.opClass, call.operands(), result);
    aliases_.rebind(self, result);
  } else {
    const bool uniform = overload.opClass == OpClass::Creation;
    uncommitted_.push_back(aliases_.write(self, fitToSelf(result, self), uniform));
  }
  return aliases_.current(self);
}

void Lowering::gatherTensors(const Operand& operand, std::vector<StageRef>& tensors) {
  if (operand.isTensor()) tensors.push_back(operand.tensor());
  if (operand.isNumber() && operand.number().runtime) tensors.emplace_back(operand.number().runtime->stage);
  if (!operand.isList()) return;
  for (const Operand& item : operand.list()) gatherTensors(item, tensors);
}

void Lowering::commit(const Operand& result, const std::string& op, int line, const std::string& label) {
  gatherTensors(result, uncommitted_);
  if (uncommitted_.empty()) return;
  program_.origins.push_back({op, line, label});
  for (const StageRef& stage : uncommitted_)
    program_.add(stage, static_cast<int>(program_.origins.size()) - 1);
  uncommitted_.clear();
}

}  // namespace frit
