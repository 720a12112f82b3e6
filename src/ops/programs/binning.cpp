// Ops that find the bin of each element, or count the elements in each bin.
#include <algorithm>
#include <bit>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "lower/values/promotion.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/programs/routines.h"
#include "ops/shape/indexing.h"

namespace frit {
namespace {

/// A search is written out, in a multiple of this many steps, so that few lengths need a kernel of their own.
constexpr int64_t kSearchStepUnit = 3;

/// A binary search in each lane. `edges` has one row for all values, or one for each of their rows.
StageRef searchEdges(const StageRef& edges, const Operand& sought, bool narrow, bool right) {
  const StageRef values = plainTensor(sought);
  if (edges.rank() == 0 || (edges.rank() > 1 && dropLast(edges.shape(), 1) != dropLast(values.shape(), 1)))
    fail("cannot search boundaries of shape {} for values of shape {}", str(edges.shape()),
         str(values.shape()));
  const int64_t length = edges.size(-1);
  const DType dtype = resultType({edges, sought});
  const DType counter = positionType(length + 1);
  const auto steps =
      roundUp(static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(length))), kSearchStepUnit);
  return compute(values.shape(), [&](const Indices& at) {
    const Expr value = cast(values.load(at), dtype);
    const Expr last = integerParameter(length - 1, counter);
    Expr low = constant(counter, {});
    Expr high = integerParameter(length, counter);
    for (int64_t step = 0; step < steps; ++step) {
      const Expr middle = low + apply(Op::ShiftRight, high - low, 1);
      const Indices probe =
          append(edges.rank() > 1 ? dropLast(at, 1) : Indices(), {dataIndex(minimum(middle, last), length)});
      const Expr edge = cast(edges.load(probe), dtype);
      const Expr isPast = right ? edge > value : edge >= value;
      low = select(isPast, low, minimum(middle + 1, high));
      high = select(isPast, middle, high);
    }
    return cast(low, narrow ? DType::Int32 : DType::Int64);
  });
}

Operand searchSorted(const Call& call) {
  bool right = call[3].boolean();
  if (!call[4].isNone()) {
    const std::string& side = call[4].string();
    if (side != "right" && (side != "left" || right))
      fail("side cannot be '{}' when right is {}", side, right);
    right = side == "right";
  }
  StageRef edges = plainTensor(call[0]);
  if (!call[5].isNone()) {
    if (call[5].tensor().shape() != edges.shape()) fail("sorter must have the shape {}", str(edges.shape()));
    edges = call.op("aten::gather", {edges, -1, call[5]}).tensor();
  }
  return searchEdges(edges, call[1], call[2].boolean(), right);
}

Operand bucketize(const Call& call) {
  const StageRef edges = plainTensor(call[1]);
  if (edges.rank() != 1) fail("boundaries must be a vector, not {}", str(edges.shape()));
  return searchEdges(edges, call[0], call[2].boolean(), call[3].boolean());
}

/// Adds each of `weights` to the bin that `bins` gives for it.
StageRef sumIntoBins(int64_t count, const StageRef& bins, const StageRef& weights) {
  const StageRef zeros = filledWith({count}, constant(weights.dtype(), {}));
  return update(
      zeros, bins.shape(),
      [&](const Indices& at) { return Indices{checkedIndex(bins.load(at), count, bins.numel())}; },
      [&](const Indices& at) { return weights.load(at); }, true);
}

Operand histogram(const Call& call) {
  const StageRef self = asVector(plainTensor(call[0]));
  const int64_t count = call[1].integer();
  if (count < 1) fail("bins must be positive, not {}", count);
  if (!(call[2].real() <= call[3].real())) fail("max must not be less than min");
  const DType dtype = isFloating(self.dtype()) ? computeType(self.dtype()) : DType::Float64;
  const bool fromData = call[2].real() == call[3].real() && self.numel() > 0;
  const StageRef least = (fromData ? call.op("aten::min", {self}) : call[2]).tensor();
  const StageRef most = (fromData ? call.op("aten::max", {self}) : call[3]).tensor();
  // -1 for an element outside the range.
  const StageRef bins = mapElements(castElements(self, dtype), [&](const Expr& value) {
    const Expr margin = cast(equal(cast(least.load({}), dtype), cast(most.load({}), dtype)), dtype);
    const Expr low = cast(least.load({}), dtype) - margin;
    const Expr high = cast(most.load({}), dtype) + margin;
    const Expr width = check(high - low, equal((low - low) + (high - high), 0), "the range is not finite");
    const Expr bin = cast((value - low) * integerParameter(count, dtype) / width, DType::Int64);
    return select((value >= low) & (value <= high), minimum(bin, integerParameter(count - 1)), -1);
  });
  const StageRef counts =
      sumIntoBins(count, mapElements(bins, [](const Expr& bin) { return maximum(bin, 0); }),
                  mapElements(bins, [](const Expr& bin) { return cast(bin >= 0, DType::Int64); }));
  return castElements(counts, self.dtype());
}

Operand countBins(const Call& call) {
  const StageRef self = plainTensor(call[0]);
  if (self.rank() != 1 || !isInteger(self.dtype()))
    fail("expected a vector of integers, got {} {}", name(self.dtype()), str(self.shape()));
  int64_t count = call[2].integer();
  if (count < 0) fail("minlength must not be negative, but is {}", count);
  StageRef weights = filledWith(self.shape(), 1);
  if (!call[1].isNone() && self.numel() > 0) {
    weights = plainTensor(call[1]);
    if (weights.shape() != self.shape()) fail("weights must have the shape {}", str(self.shape()));
    if (weights.dtype() != DType::Float32) weights = castElements(weights, DType::Float64);
  }
  if (self.numel() > 0) {
    const StageRef needed = mapElements(call.op("aten::max", {self}).tensor(), [&](const Expr& most) {
      return maximum(minimum(cast(most, DType::Int64), kMaxElements) + 1, integerParameter(count));
    });
    count = call.lowering().valuesOf(needed)[0].integer();
  }
  return sumIntoBins(count, self, weights);
}

}  // namespace

void registerBinning(Registrar& ops) {
  const auto add = ops.adder(OpClass::Indexing);
  add("aten::searchsorted(Tensor sorted_sequence, Tensor self, bool out_int32=False, bool right=False, "
      "str? side=None, Tensor? sorter=None)",
      searchSorted);
  add("aten::bucketize(Tensor self, Tensor boundaries, bool out_int32=False, bool right=False)", bucketize);
  add("aten::histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0)", histogram);
  add("aten::bincount(Tensor self, Tensor? weights=None, int minlength=0)", countBins);
}

}  // namespace frit
