#include "lower/blocks.h"

#include <algorithm>

#include "lower/lower_op.h"
#include "lower/values/known.h"

namespace frit {
namespace {

/// A tensor of known integers that is no longer than this may be a shape, which the body should know too.
constexpr int64_t kMaxCapturedByValue = kMaxRank;

/// Sets the entries of all that the node uses, or of all that it defines, in its blocks too.
void markValues(const ir::Node& node, bool defined, int mark, std::vector<int>& marks) {
  for (const ir::ValueId id : defined ? node.outputs : node.inputs) marks[id] = mark;
  for (const ir::Block& block : node.blocks) {
    for (const ir::ValueId id : defined ? block.inputs : block.outputs) marks[id] = mark;
    for (const ir::Node& inner : block.nodes) markValues(inner, defined, mark, marks);
  }
}

Lower captureTensor(const StageRef& tensor, std::vector<StageRef>& captured, size_t first) {
  if (tensor->tensor)
    return [constant = *tensor->tensor](const Call& step) {
      return step.lowering().admit(constantStage(constant));
    };
  if (isInteger(tensor.dtype()) && tensor.numel() <= kMaxCapturedByValue) {
    if (std::optional<std::vector<Scalar>> known = knownElements(tensor)) {
      return [shape = tensor.shape(), dtype = tensor.dtype(), elements = std::move(*known)](const Call&) {
        return knownStage(shape, dtype, elements);
      };
    }
  }
  captured.push_back(tensor);
  return [position = first + captured.size() - 1](const Call& step) { return step[position]; };
}

}  // namespace

std::vector<int> lastUses(const ir::Block& block, size_t count) {
  std::vector<int> uses(count, -1);
  int position = 0;
  for (const ir::Node& node : block.nodes) markValues(node, false, position++, uses);
  for (const ir::ValueId id : block.outputs) uses[id] = position;
  return uses;
}

std::vector<ir::ValueId> outerValues(const ir::Block& block, size_t count) {
  std::vector<int> uses = lastUses(block, count);
  for (const ir::ValueId id : block.inputs) uses[id] = -1;
  for (const ir::Node& node : block.nodes) markValues(node, true, -1, uses);
  std::vector<ir::ValueId> outer;
  for (ir::ValueId id = 0; id < std::ssize(uses); ++id) {
    if (uses[id] >= 0) outer.push_back(id);
  }
  return outer;
}

bool mutates(const ir::Block& block) {
  return std::ranges::any_of(block.nodes, [](const ir::Node& node) {
    return node.op == "aten::append" || !outOfPlaceName(node.op).empty() ||
           std::ranges::any_of(node.blocks, mutates);
  });
}

Lower captureValue(const Operand& value, std::vector<StageRef>& captured, size_t first) {
  if (value.isTensor()) return captureTensor(value.tensor(), captured, first);
  if (value.isNumber() && value.number().runtime) {
    return [tensor = captureTensor(value.tensor(), captured, first)](const Call& step) {
      return step.lowering().numberOf(tensor(step).tensor());
    };
  }
  if (!value.isList()) return [value](const Call&) { return value; };
  std::vector<Lower> items;
  for (const Operand& item : value.list()) items.push_back(captureValue(item, captured, first));
  return [items](const Call& step) {
    Operand::List list;
    for (const Lower& item : items) list.push_back(item(step));
    return list;
  };
}

}  // namespace frit
