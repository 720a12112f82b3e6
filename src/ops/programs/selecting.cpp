// Ops that keep some of the elements, so that the size of the result depends on data.
#include "ops/programs/selecting.h"

#include <algorithm>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/programs/routines.h"
#include "ops/shape/indexing.h"
#include "ops/shape/views.h"

namespace frit {
namespace {

/// Int64 [count, rank]: the coordinates of the elements that are not zero. `live` is as for valuesOf.
StageRef findNonzero(const Call& call, const StageRef& tensor, std::vector<StageRef> live = {}) {
  requireRoutines(call);
  if (tensor.numel() == 0) return filledWith({0, tensor.rank()}, 0);
  const StageRef mask = castElements(asVector(tensor), DType::Bool);
  const int64_t blocks = ceilDivide(mask.numel(), kCompactBlock);
  const auto inBlock = [&](const Indices& block, const Indices& within) {
    return mask.loadOr({block[0] * kCompactBlock + within[0]}, 0);
  };
  const StageRef ends = runningTotals(
      reduce({blocks}, {std::min(mask.numel(), kCompactBlock)}, Op::Add, DType::Int32, inBlock, 1));
  const StageRef total = selectView(ends, 0, -1);
  const int64_t count = call.lowering().valuesOf(total, append(std::move(live), {mask, ends}))[0].integer();
  return routine(Routine::Compact, {mask, ends}, tensor.shape(), {count, tensor.rank()}, DType::Int64);
}

StageRef columnOf(const StageRef& matrix, int64_t column) { return selectView(matrix, 1, column); }

Operand::List columnsOf(const StageRef& matrix) {
  Operand::List columns;
  for (int64_t column = 0; column < matrix.size(1); ++column) columns.emplace_back(columnOf(matrix, column));
  return columns;
}

/// The slices of `source` along `dim` at `positions`, which are known to lie inside it.
StageRef slicesAt(const StageRef& source, int64_t dim, const StageRef& positions) {
  return remap(source, withSize(source.shape(), dim, positions.numel()), [&](Indices at) {
    at[dim] = dataIndex(positions.load({at[dim]}), source.size(dim));
    return at;
  });
}

/// The operands `self` and `mask`, broadcast together.
std::pair<StageRef, StageRef> maskedOperands(const Call& call) {
  const StageRef self = plainTensor(call[0]);
  const StageRef mask = call[1].tensor();
  if (mask.dtype() != DType::Bool) fail("the mask must be bool, not {}", name(mask.dtype()));
  const Shape shape = broadcastShapes(self.shape(), mask.shape());
  return {broadcastAs(self, shape, self.dtype()), broadcastAs(mask, shape, DType::Bool)};
}

Operand selectMasked(const Call& call) {
  const auto [self, mask] = maskedOperands(call);
  return slicesAt(asVector(self), 0, columnOf(findNonzero(call, asVector(mask)), 0));
}

Operand scatterMasked(const Call& call) {
  const std::pair<StageRef, StageRef> operands = maskedOperands(call);
  const StageRef& self = operands.first;
  const StageRef source = asVector(plainTensor(call[2]));
  if (source.dtype() != self.dtype())
    fail("cannot write {} values into a {} tensor", name(source.dtype()), name(self.dtype()));
  const StageRef used = runningTotals(asVector(operands.second));
  return compute(self.shape(), [&](const Indices& at) {
    const Expr count = used.load({linearize(at, contiguousStrides(self.shape()))});
    const Expr enough = count <= integerParameter(source.numel());
    const Expr next =
        check(maximum(count - 1, 0), enough, "the source has fewer elements than the mask selects");
    const Expr value =
        source.numel() > 0 ? source.load({dataIndex(next, source.numel())}) : cast(next, self.dtype());
    return select(operands.second.load(at), value, self.load(at));
  });
}

/// The first `size` coordinates, with no cut: the k-th true element is where the running count reaches k.
Operand findSomeNonzero(const Call& call) {
  const StageRef self = plainTensor(call[0]);
  const StageRef counts = runningTotals(castElements(asVector(self), DType::Bool));
  const StageRef ranks =
      compute({call[1].integer()}, [](const Indices& at) { return indexValue(at[0] + 1); });
  const StageRef offsets = call.op("aten::searchsorted", {counts, ranks}).tensor();
  const Shape strides = contiguousStrides(self.shape());
  return compute({ranks.numel(), self.rank()}, [&](const Indices& at) {
    const Expr offset = offsets.load({at[0]});
    Expr coordinate = 0;
    for (int64_t dim = 0; dim < self.rank(); ++dim) {
      const Expr digit =
          apply(Op::Rem, offset / integerParameter(strides[dim]), integerParameter(self.size(dim)));
      coordinate = select(equal(indexValue(at[1]), dim), digit, coordinate);
    }
    return select(offset < integerParameter(self.numel()), coordinate, call[2].number().expr(DType::Int64));
  });
}

/// Each position k of a vector, repeats[k] times over.
StageRef repeatPositions(const Call& call, const StageRef& repeats, const Operand& size) {
  if (repeats.rank() != 1 || (repeats.dtype() != DType::Int64 && repeats.dtype() != DType::Int32))
    fail("repeats must be a vector of int64 or int32, not {} {}", name(repeats.dtype()),
         str(repeats.shape()));
  if (repeats.numel() == 0) return copyOf(repeats);
  // Sums are capped, so that they cannot wrap round to a size that is allowed.
  const StageRef ends = scan(
      repeats.shape(), 0, DType::Int64, constant(DType::Int64, {}),
      [&](const Expr& carry, const Indices& at) {
        const Expr count = minimum(cast(repeats.load(at), DType::Int64), kMaxElements + 1);
        return minimum(carry + check(count, count >= 0, "repeats must not be negative"), kMaxElements + 1);
      });
  const StageRef total = selectView(ends, 0, -1);
  const int64_t count = size.isNone() ? call.lowering().valuesOf(total, {ends})[0].integer() : size.integer();
  const StageRef places = compute({count}, [&](const Indices& at) {
    return check(indexValue(at[0]), equal(total.load({}), integerParameter(count)),
                 "output_size is not the sum of the repeats");
  });
  return call.op("aten::searchsorted", {ends, places, repeats.dtype() == DType::Int32, true}).tensor();
}

Operand repeatSlices(const Call& call) {
  const StageRef self = call[2].isNone() ? asVector(call[0].tensor()) : call[0].tensor();
  const int64_t dim = call[2].isNone() ? 0 : wrapDim(call[2].integer(), self.rank());
  if (self.rank() == 0) fail("a tensor of rank 0 has no dimension {}", dim);
  const StageRef repeats = broadcastAs(call[1].tensor(), {self.size(dim)}, call[1].tensor().dtype());
  return call.op("aten::index_select", {self, dim, repeatPositions(call, repeats, call[3])});
}

/// The distinct slices along `dim`, which of them each slice is, and how often each occurs. Without `sorts`,
/// only neighbours are compared.
Operand::List distinctSlices(const Call& call, const StageRef& self, int64_t dim, bool sorts) {
  const int64_t length = self.size(dim);
  StageRef order = compute({length}, [](const Indices& at) { return indexValue(at[0]); });
  if (length == 0) return {copyOf(self), order, copyOf(order)};
  const int64_t width = self.numel() / length;
  const StageRef rows =
      call.op("aten::reshape", {call.op("aten::movedim", {self, dim, 0}), Shape{length, width}}).tensor();
  // A stable sort by each column, the last first, leaves the rows in dictionary order.
  for (int64_t column = width; sorts && column-- > 0;)
    order = slicesAt(order, 0, orderAlong(slicesAt(columnOf(rows, column), 0, order), 0, length, false));
  const StageRef sorted = slicesAt(rows, 0, order);
  const StageRef differs =
      reduce({length}, {width}, Op::Or, DType::Bool, [&](const Indices& at, const Indices& column) {
        return notEqual(sorted.load({at[0], column[0]}), sorted.loadOr({at[0] - 1, column[0]}, 0));
      });
  const StageRef isFirst =
      compute({length}, [&](const Indices& at) { return differs.load(at) | equal(indexValue(at[0]), 0); });
  const StageRef starts = columnOf(findNonzero(call, isFirst, {order, isFirst}), 0);
  const StageRef runs = runningTotals(isFirst);
  const StageRef inverse = update(
      uninitialized({length}, DType::Int64), {length},
      [&](const Indices& at) { return Indices{dataIndex(order.load(at), length)}; },
      [&](const Indices& at) { return runs.load(at) - 1; });
  const StageRef counts = compute(starts.shape(), [&](const Indices& at) {
    return starts.loadOr({at[0] + 1}, integerParameter(length)) - starts.load(at);
  });
  return {slicesAt(self, dim, slicesAt(order, 0, starts)), inverse, counts};
}

/// Without `dim` it compares elements, and a result that is not wanted is empty.
Operand findDistinct(const Call& call, const Operand& dim, bool sorts, bool wantsInverse, bool wantsCounts) {
  const StageRef self = plainTensor(call[0]);
  if (!dim.isNone()) {
    if (self.rank() == 0) fail("a tensor of rank 0 has no dimension {}", dim.integer());
    return distinctSlices(call, self, wrapDim(dim.integer(), self.rank()), sorts);
  }
  const Operand::List results = distinctSlices(call, asVector(self), 0, sorts);
  const auto nothing = [] { return Operand(filledWith({0}, 0)); };
  return Operand::List{results[0],
                       wantsInverse ? call.op("aten::reshape", {results[1], self.shape()}) : nothing(),
                       wantsCounts ? results[2] : nothing()};
}

Operand suppressOverlaps(const Call& call) {
  const StageRef boxes = floatingTensor(call[0]);
  const StageRef scores = floatingTensor(call[1]);
  if (scores.rank() != 1 || boxes.shape() != Shape{scores.numel(), 4})
    fail("expected boxes [n, 4] and scores [n], got {} and {}", str(boxes.shape()), str(scores.shape()));
  const StageRef order = orderAlong(scores, 0, scores.numel(), true);
  const StageRef sorted = castElements(slicesAt(boxes, 0, order), computeType(boxes.dtype()));
  const StageRef limit = castElements(call[2].tensor(), DType::Float64);
  const StageRef stays = routine(Routine::Suppress, {sorted, limit}, {}, scores.shape(), DType::Bool);
  return slicesAt(order, 0, columnOf(findNonzero(call, stays, {order}), 0));
}

}  // namespace

Operand::List withoutMasks(const Call& call, const Shape& shape, const Operand::List& indices) {
  Operand::List plain;
  for (const Operand& index : indices) {
    if (index.isNone() || (index.tensor().dtype() != DType::Bool && index.tensor().dtype() != DType::UInt8)) {
      plain.push_back(index);
      continue;
    }
    const Shape sizes = index.tensor().shape();
    if (sizes.empty()) fail("a mask of rank 0 is not supported as an index");
    if (plain.size() + sizes.size() > shape.size() ||
        !std::equal(sizes.begin(), sizes.end(), shape.begin() + std::ssize(plain)))
      fail("mask of shape {} does not match {} at dimension {}", str(sizes), str(shape), plain.size());
    plain = append(std::move(plain), columnsOf(findNonzero(call, index.tensor())));
  }
  return plain;
}

void registerSelecting(Registrar& ops) {
  const auto add = ops.adder(OpClass::Indexing);
  add("aten::nonzero(Tensor self)", [](const Call& call) { return findNonzero(call, plainTensor(call[0])); });
  ops.alias("aten::argwhere", "aten::nonzero");
  add("aten::nonzero_numpy(Tensor self)", [](const Call& call) {
    const StageRef self = plainTensor(call[0]);
    return columnsOf(findNonzero(call, self.rank() == 0 ? asVector(self) : self));
  });
  add("aten::where(Tensor condition)",
      [](const Call& call) { return call.op("aten::nonzero_numpy", {call[0]}); });
  add("aten::nonzero_static(Tensor self, int size, int fill_value=-1)", findSomeNonzero);
  add("aten::masked_select(Tensor self, Tensor mask)", selectMasked);
  add("aten::masked_scatter(Tensor self, Tensor mask, Tensor source)", scatterMasked);
  add("aten::repeat_interleave(Tensor repeats, int? output_size=None)",
      [](const Call& call) { return repeatPositions(call, call[0].tensor(), call[1]); });
  add("aten::repeat_interleave(Tensor self, Tensor repeats, int? dim=None, int? output_size=None)",
      repeatSlices);
  add("aten::_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool return_counts=False)",
      [](const Call& call) { return findDistinct(call, {}, true, call[2].boolean(), call[3].boolean()); });
  add("aten::unique_dim(Tensor self, int dim, bool sorted=True, bool return_inverse=False, bool "
      "return_counts=False)",
      [](const Call& call) { return findDistinct(call, call[1], true, true, true); });
  add("aten::unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, int? "
      "dim=None)",
      [](const Call& call) {
        return findDistinct(call, call[3], false, call[1].boolean(), call[2].boolean());
      });
  add("torchvision::nms(Tensor dets, Tensor scores, float iou_threshold)", suppressOverlaps);
}

}  // namespace frit
