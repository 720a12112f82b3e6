// Sorts, and the ops that pick elements by their place in the order.
#include <algorithm>
#include <limits>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "ops/common/composing.h"
#include "ops/common/elementwise.h"
#include "ops/families.h"
#include "ops/programs/routines.h"
#include "ops/shape/views.h"

namespace frit {
namespace {

StageRef swapWithLast(const StageRef& tensor, int64_t dim) {
  return dim == tensor.rank() - 1 ? tensor : transposeView(tensor, dim, -1);
}

/// The operands of an op that works along one dimension. A tensor of rank 0 counts as one of shape [1].
struct Lines {
  Lines(const Operand& tensor, const Operand& dimension)
      : isScalar(tensor.tensor().rank() == 0),
        self(isScalar ? asVector(plainTensor(tensor)) : plainTensor(tensor)),
        dim(wrapDim(dimension.integer(), self.rank())),
        length(self.size(dim)) {}

  /// The values at `positions`, and those positions.
  Operand::List results(const StageRef& positions, bool keepsDim = true) const {
    const auto finished = [&](const StageRef& result) {
      return keepsDim && !isScalar ? result : selectView(result, dim, 0);
    };
    return {finished(pickAlong(self, dim, positions)), finished(positions)};
  }

  Shape withLength(int64_t count) const { return withSize(self.shape(), dim, count); }

  bool isScalar;
  StageRef self;
  int64_t dim;
  int64_t length;
};

Operand::List sortLines(const Call& call, const Operand& dim, bool descending) {
  const Lines lines(call[0], dim);
  return lines.results(orderAlong(lines.self, lines.dim, lines.length, descending));
}

Operand topOfLines(const Call& call) {
  const Lines lines(call[0], call[2]);
  const int64_t count = call[1].integer();
  if (count < 0 || count > lines.length)
    fail("k is {}, but the dimension has {} elements", count, lines.length);
  return lines.results(orderAlong(lines.self, lines.dim, lines.isScalar ? 1 : count, call[3].boolean()));
}

Operand kthOfLines(const Call& call) {
  const Lines lines(call[0], call[2]);
  const int64_t count = call[1].integer();
  if (count < 1 || count > lines.length)
    fail("k is {}, but the dimension has {} elements", count, lines.length);
  const StageRef order = orderAlong(lines.self, lines.dim, count, false);
  const auto last = [&](Indices at) { return shifted(std::move(at), lines.dim, count - 1); };
  return lines.results(remap(order, lines.withLength(1), last), call[3].boolean());
}

/// The lower of the two middle elements. NaNs sort last, and unless they are skipped the first one wins.
Operand::List medianOfLines(const Lines& lines, bool keepsDim, bool skipsNans) {
  if (lines.length == 0) fail("an empty dimension has no median");
  const StageRef numbers = reduce(lines.withLength(1), {lines.length}, Op::Add, DType::Int64,
                                  [&](Indices at, const Indices& along) {
                                    at[lines.dim] = along[0];
                                    return ~isNan(lines.self.load(at));
                                  });
  const StageRef places = mapElements(numbers, [&](const Expr& count) {
    const Expr middle = maximum(count - 1, 0) / 2;
    return skipsNans ? middle : select(count < integerParameter(lines.length), count, middle);
  });
  const StageRef order = orderAlong(lines.self, lines.dim, lines.length, false);
  return lines.results(pickAlong(order, lines.dim, places), keepsDim);
}

Operand medianOfAll(const Call& call, bool skipsNans) {
  const StageRef self = plainTensor(call[0]);
  if (self.numel() > 0) return medianOfLines(Lines(asVector(self), 0), false, skipsNans)[0];
  return filledWith({}, cast(std::numeric_limits<double>::quiet_NaN(), self.dtype()));
}

/// The extreme so far along a dimension, and the last position that holds it.
Operand runningExtreme(const Call& call, Op combine) {
  const Lines lines(call[0], call[1]);
  const DType wide = computeType(lines.self.dtype());
  const int axis = static_cast<int>(lines.dim);
  const StageRef extremes = scan(
      lines.self.shape(), axis, wide, constant(wide, identity(combine, wide)),
      [&](const Expr& carry, const Indices& at) { return apply(combine, carry, loadWide(lines.self, at)); });
  const DType counter = positionType(lines.length);
  return lines.results(scan(lines.self.shape(), axis, DType::Int64, constant(counter, {}),
                            [&](const Expr& carry, const Indices& at) {
                              const Expr value = loadWide(lines.self, at);
                              return select(equal(value, extremes.load(at)) | isNan(value),
                                            indexValue(at[axis], counter), carry);
                            }));
}

}  // namespace

void requireRoutines(const Call& call) {
  if (call.lowering().device() != Device::CPU) fail("it has no CUDA kernel");
}

StageRef orderAlong(const StageRef& keys, int64_t dim, int64_t count, bool descending) {
  if (keys.size(dim) > std::numeric_limits<uint32_t>::max())
    fail("cannot sort 2^32 or more elements at once");
  const DType dtype = keys.dtype() == DType::Bool ? DType::Int32 : computeType(keys.dtype());
  const StageRef rows = swapWithLast(dtype == keys.dtype() ? keys : castElements(keys, dtype), dim);
  const Shape shape = append(dropLast(rows.shape(), 1), {count});
  return swapWithLast(
      routine(Routine::Order, {rows}, {descending ? 1 : 0}, shape, DType::Int64, rows.rank() - 1), dim);
}

StageRef pickAlong(const StageRef& source, int64_t dim, const StageRef& positions) {
  return remap(source, positions.shape(), [&](Indices at) {
    at[dim] = dataIndex(positions.load(at), source.size(dim));
    return at;
  });
}

StageRef asVector(const StageRef& tensor) {
  return tensor.rank() == 1 ? tensor : reshapeView(tensor, {tensor.numel()});
}

StageRef runningTotals(const StageRef& counts) {
  return scan(
      counts.shape(), 0, DType::Int64, constant(DType::Int64, {}),
      [&](const Expr& carry, const Indices& at) { return carry + cast(counts.load(at), DType::Int64); });
}

void registerSorting(Registrar& ops) {
  const auto add = ops.adder(OpClass::Reduction);
  add("aten::sort(Tensor self, int dim=-1, bool descending=False)",
      [](const Call& call) { return sortLines(call, call[1], call[2].boolean()); });
  add("aten::sort(Tensor self, bool? stable, int dim=-1, bool descending=False)",
      [](const Call& call) { return sortLines(call, call[2], call[3].boolean()); });
  add("aten::argsort(Tensor self, int dim=-1, bool descending=False)",
      [](const Call& call) { return sortLines(call, call[1], call[2].boolean())[1]; });
  add("aten::argsort(Tensor self, bool stable, int dim=-1, bool descending=False)",
      [](const Call& call) { return sortLines(call, call[2], call[3].boolean())[1]; });
  add("aten::msort(Tensor self)", [](const Call& call) { return sortLines(call, 0, false)[0]; });
  add("aten::topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True)", topOfLines);
  add("aten::kthvalue(Tensor self, int k, int dim=-1, bool keepdim=False)", kthOfLines);
  for (const bool skipsNans : {false, true}) {
    const char* name = skipsNans ? "nanmedian" : "median";
    add(fmt::format("aten::{}(Tensor self)", name),
        [=](const Call& call) { return medianOfAll(call, skipsNans); });
    add(fmt::format("aten::{}(Tensor self, int dim, bool keepdim=False)", name), [=](const Call& call) {
      return medianOfLines(Lines(call[0], call[1]), call[2].boolean(), skipsNans);
    });
  }
  add("aten::cummax(Tensor self, int dim)", [](const Call& call) { return runningExtreme(call, Op::Max); });
  add("aten::cummin(Tensor self, int dim)", [](const Call& call) { return runningExtreme(call, Op::Min); });
}

}  // namespace frit
