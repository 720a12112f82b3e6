// Lowers single ops: picks the overload or override, and turns in-place forms into writes.
#pragma once

#include <array>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "expr/program.h"
#include "lower/aliasing.h"
#include "lower/cuts.h"
#include "lower/registry.h"

namespace frit {

class OpTable;
struct OpEntry;
struct Overload;
struct Override;

/// How far the walk over a graph has come.
struct Whereabouts {
  Origin origin;
  Operand::List live;  ///< The values that this op or a later one takes, if they were asked for.
};

/// The state that the ops of one graph share.
class Lowering final : public NumberReader {
 public:
  /// Without `cuts`, an op that would cut the plan, or is random, fails.
  Lowering(Program& program, Device::Kind device, bool trackAliases, Cuts* cuts = nullptr);
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;

  /// Makes an argument or a bound tensor part of the program.
  Operand admit(const Operand& input);
  bool knows(std::string_view name) const;
  Operand apply(std::string_view name, Operand::List operands);
  /// Adds the tensors in `result`, and what has been written since the last time, to the program.
  void commit(const Operand& result, const std::string& op, int line, const std::string& label = {});

  // These are defined in cuts.cpp.
  /// The elements in row-major order. If they depend on data, the plan is cut here. `live` lists any stages
  /// that this op has made on the way to `tensor` and will use again.
  std::vector<Scalar> valuesOf(const StageRef& tensor, std::vector<StageRef> live = {});
  /// The one element of a tensor. Kernels can use the number as it is, and only reading it cuts the plan.
  Number numberOf(const StageRef& tensor);
  /// Whether reading the number may cut the plan.
  bool mayFollowFromData(const Number& number) const { return number.runtime && hasNumbersFromData_; }
  Scalar read(const Number& number) override;
  std::vector<StageRef> runLoop(Loop loop, const LoopOperands& operands);
  /// Two Int32 words, which differ from op to op and from call to call.
  std::array<Expr, 2> nextRandomKey();

  /// Set by whoever walks the graph.
  std::function<Whereabouts(bool withLive)> whereabouts;

  Program& program() { return program_; }
  Device::Kind device() const { return device_; }
  Aliases& aliases() { return aliases_; }

 private:
  const Overload& resolve(std::string_view name, const OpEntry& entry, const Operand::List& operands) const;
  Operand run(const OpEntry& entry, const Overload& overload, const Call& call);
  Operand applyInPlace(std::string_view name, Operand::List operands);

  static void gatherTensors(const Operand& operand, std::vector<StageRef>& tensors);
  void prepareToCut();
  void addCut(Cut cut);
  /// For the cut just added. Null if the answer is to be made up.
  const Shape* nextAnswer();

  Program& program_;
  Device::Kind device_;
  std::shared_ptr<const OpTable> table_;
  Aliases aliases_;
  std::vector<const Override*> running_;  ///< For each op being lowered, its override or null.
  std::vector<StageRef> uncommitted_;

  Cuts* cuts_;
  size_t answered_ = 0;
  std::unordered_map<int, std::vector<Scalar>> valuesRead_;  ///< By stage id.
  bool hasNumbersFromData_ = false;
  int loopResults_ = 0;
  int randomKeys_ = 0;
};

/// "aten::add" for "aten::add_", "aten::__and__" for "aten::__iand__", and empty for an op that does not
/// write.
std::string outOfPlaceName(std::string_view name);

}  // namespace frit
