// Lowers single ops: picks the overload or override, and turns in-place forms into writes.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "expr/program.h"
#include "lower/aliasing.h"
#include "lower/registry.h"

namespace frit {

class OpTable;
struct OpEntry;
struct Overload;
struct Override;

/// The state that the ops of one graph share.
class Lowering {
 public:
  Lowering(Program& program, Device::Kind device, bool trackAliases);

  bool knows(std::string_view name) const;
  Operand apply(std::string_view name, Operand::List operands);
  /// Adds the tensors in `result`, and what has been written since the last time, to the program.
  void commit(const Operand& result, const std::string& op, int line, const std::string& label = {});

  Device::Kind device() const { return device_; }
  Aliases& aliases() { return aliases_; }

 private:
  const Overload& resolve(std::string_view name, const OpEntry& entry, const Operand::List& operands) const;
  Operand run(const OpEntry& entry, const Overload& overload, const Call& call);
  Operand applyInPlace(std::string_view name, Operand::List operands);

  Program& program_;
  Device::Kind device_;
  std::shared_ptr<const OpTable> table_;
  Aliases aliases_;
  std::vector<const Override*> running_;  ///< For each op being lowered, its override or null.
  std::vector<StageRef> uncommitted_;
};

/// "aten::add" for "aten::add_", "aten::__and__" for "aten::__iand__", and empty for an op that does not
/// write.
std::string outOfPlaceName(std::string_view name);

}  // namespace frit
