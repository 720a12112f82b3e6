// Grouped matrix products, as a mixture of experts has them. A loop takes one group at each step, so its body
// is planned once for each size of group, and the graph around it does not depend on those sizes at all.
#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "ops/common/composing.h"
#include "ops/families.h"

namespace frit {
namespace {

/// The operands of a step: its number, the group's start and size, any matrix of its own, and whole tensors.
constexpr size_t kGroupStart = 1;
constexpr size_t kGroupSize = 2;

/// The rows of `matrix` that belong to this step's group.
StageRef rowsOfGroup(const Call& step, const StageRef& matrix) {
  const int64_t count = step.lowering().valuesOf(step[kGroupSize].tensor())[0].integer();
  return remap(matrix, {count, matrix.size(1)}, [&](const Indices& at) {
    return Indices{at[0] + dataIndex(step[kGroupStart].tensor().load({}), matrix.size(0) - count + 1), at[1]};
  });
}

/// A loop over the groups into which `offsets`, their ends, cut `length` rows.
LoopOperands loopOverGroups(const Operand& offsets, int64_t length) {
  const StageRef ends = offsets.tensor();
  if (ends.rank() != 1 || ends.dtype() != DType::Int32)
    fail("offs must be a vector of int32, not {} {}", name(ends.dtype()), str(ends.shape()));
  const StageRef starts =
      compute(ends.shape(), [&](const Indices& at) { return ends.loadOr({at[0] - 1}, 0); });
  const StageRef sizes = compute(ends.shape(), [&](const Indices& at) {
    const Expr end = ends.load(at);
    const Expr fits = (starts.load(at) <= end) & (cast(end, DType::Int64) <= integerParameter(length));
    return check(end - starts.load(at), fits, "offs must not decrease, or pass the end of the matrix");
  });
  return {.steps = ends.numel(), .sliced = {starts, sizes}};
}

/// Each group of the rows of `left` times its own matrix. Rows past the last group are 0.
StageRef multiplyGroupsOfRows(const Call& call, const StageRef& left, const StageRef& matrices) {
  LoopOperands operands = loopOverGroups(call[2], left.size(0));
  if (matrices.size(0) != call[2].tensor().numel())
    fail("{} offsets do not fit {} matrices", call[2].tensor().numel(), matrices.size(0));
  operands.sliced.push_back(matrices);
  operands.captured = {left};
  operands.results = {{{left.size(0), matrices.size(2)}, left.dtype()}};
  const Lower body = [](const Call& step) {
    return step.op("aten::mm", {rowsOfGroup(step, step[4].tensor()), step[3]});
  };
  return call.lowering().runLoop({.body = body}, operands)[0];
}

Operand multiplyGroups(const Call& call) {
  const StageRef left = floatingTensor(call[0]);
  const StageRef right = floatingTensor(call[1]);
  const auto transposed = [&](const StageRef& tensor) {
    return call.op("aten::transpose", {tensor, -1, -2}).tensor();
  };
  const auto isMatrices = [](const StageRef& tensor) { return tensor.rank() == 2 || tensor.rank() == 3; };
  if (!isMatrices(left) || !isMatrices(right) || left.size(-1) != right.size(-2))
    fail("cannot multiply {} by {}", str(left.shape()), str(right.shape()));
  requireMultipliable(left, right);
  if (!call[3].isNone() || dtypeOr(call[4], left.dtype()) != left.dtype())
    fail("a bias or another out_dtype is not supported");
  if (call[2].isNone() != (left.rank() == 3 && right.rank() == 3))
    fail("offs must be given if, and only if, a factor has rank 2");
  if (call[2].isNone()) return call.op("aten::bmm", {left, right});
  if (right.rank() == 3) return multiplyGroupsOfRows(call, left, right);
  if (left.rank() == 3) return transposed(multiplyGroupsOfRows(call, transposed(right), transposed(left)));

  // The groups lie along the dimension that is summed, and each gives a matrix.
  LoopOperands operands = loopOverGroups(call[2], right.size(0));
  operands.captured = {transposed(left), right};
  operands.results = {{{call[2].tensor().numel(), left.size(0), right.size(1)}, left.dtype()}};
  const Lower body = [](const Call& step) {
    const Operand columns = step.op("aten::t", {rowsOfGroup(step, step[3].tensor())});
    return step.op("aten::unsqueeze",
                   {step.op("aten::mm", {columns, rowsOfGroup(step, step[4].tensor())}), 0});
  };
  return call.lowering().runLoop({.body = body}, operands)[0];
}

}  // namespace

void registerGrouped(Registrar& ops) {
  ops.add(
      "aten::_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, ScalarType? "
      "out_dtype=None)",
      OpClass::Contraction, multiplyGroups);
}

}  // namespace frit
