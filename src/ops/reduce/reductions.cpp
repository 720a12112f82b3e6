// The Reductions family: totals, extremes, spreads, norms and running totals.
#include <cmath>

#include "base/error.h"
#include "lower/values/movement.h"
#include "lower/values/promotion.h"
#include "ops/common/elementwise.h"
#include "ops/common/statistics.h"
#include "ops/families.h"

namespace frit {
namespace {

/// None and the empty list both stand for every dimension.
Reduction reductionOf(const StageRef& source, const Operand& dims) {
  const Shape named = dims.isNone() ? Shape{} : dims.integers();
  return named.empty() ? Reduction::trailing(source.shape()) : Reduction(source.shape(), named);
}

DType totalType(const StageRef& source, const Operand& dtype) {
  if (!dtype.isNone()) return dtype.dtype();
  return isFloating(source.dtype()) ? source.dtype() : DType::Int64;
}

StageRef total(Op combine, const StageRef& source, const Operand& dims, bool keepdim, const Operand& dtype) {
  const DType result = totalType(source, dtype);
  const DType wide = computeType(result);
  const Reduction over = reductionOf(source, dims);
  const auto element = [&](const Indices& at) { return cast(cast(source.load(at), result), wide); };
  return over.result(over.reduce(combine, wide, element), result, keepdim);
}

StageRef average(const StageRef& source, const Operand& dims, bool keepdim, const Operand& dtype) {
  const DType result = dtype.isNone() ? source.dtype() : dtype.dtype();
  if (!isFloating(result)) fail("expected a floating-point tensor or dtype, not {}", name(result));
  const DType wide = computeType(result);
  const Reduction over = reductionOf(source, dims);
  const auto element = [&](const Indices& at) { return cast(source.load(at), wide); };
  return over.result(over.mean(wide, element), result, keepdim);
}

void requireElements(const StageRef& source, const Reduction& over) {
  if (over.count() == 0)
    fail("cannot reduce an empty dimension of {}: there is no identity", str(source.shape()));
}

StageRef extremeValue(Op combine, const StageRef& source, const Reduction& over) {
  requireElements(source, over);
  const auto element = [&](const Indices& at) { return loadWide(source, at); };
  return over.reduce(combine, computeType(source.dtype()), element);
}

/// The first position that holds `extreme`. If any element is NaN, so is the extreme.
StageRef extremePosition(const StageRef& source, const Reduction& over, const StageRef& extreme) {
  const DType dtype = positionType(over.count());
  const Shape strides = contiguousStrides(over.extents());
  return over.reduce(Op::Min, dtype, [&](const Indices& at) {
    const Expr value = loadWide(source, at);
    Expr found = equal(value, over.load(extreme, at));
    if (isFloating(value.dtype())) found = found | notEqual(value, value);
    return select(found, indexValue(linearize(over.within(at), strides), dtype),
                  constant(dtype, highest(dtype)));
  });
}

void registerExtreme(Registrar& ops, const char* stem, Op combine) {
  const auto values = [combine](const StageRef& source, const Operand& dims, bool keepdim) {
    const Reduction over = reductionOf(source, dims);
    return over.result(extremeValue(combine, source, over), source.dtype(), keepdim);
  };
  const auto both = [combine](const Call& call) {
    const StageRef source = plainTensor(call[0]);
    const Reduction over = reductionOf(source, call[1]);
    const StageRef extreme = extremeValue(combine, source, over);
    return Operand::List{
        over.result(extreme, source.dtype(), call[2].boolean()),
        over.result(extremePosition(source, over, extreme), DType::Int64, call[2].boolean())};
  };
  ops.add(fmt::format("aten::a{}(Tensor self, int[] dim=[], bool keepdim=False)", stem), OpClass::Reduction,
          [=](const Call& call) { return values(plainTensor(call[0]), call[1], call[2].boolean()); });
  ops.add(fmt::format("aten::{}(Tensor self)", stem), OpClass::Reduction,
          [=](const Call& call) { return values(plainTensor(call[0]), {}, false); });
  ops.add(fmt::format("aten::{}(Tensor self, int dim, bool keepdim=False)", stem), OpClass::Reduction, both);
  ops.add(fmt::format("aten::arg{}(Tensor self, int? dim=None, bool keepdim=False)", stem),
          OpClass::Reduction, [=](const Call& call) { return both(call)[1]; });
}

/// `any` and `all`, which reduce nothing for an empty list of dimensions.
StageRef quantify(Op combine, const Call& call) {
  const StageRef source = plainTensor(call[0]);
  const Reduction over =
      call[1].isNone() ? Reduction::trailing(source.shape()) : Reduction(source.shape(), call[1].integers());
  const auto element = [&](const Indices& at) { return cast(source.load(at), DType::Bool); };
  const DType result = source.dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool;
  return over.result(over.reduce(combine, DType::Bool, element), result, call[2].boolean());
}

void registerSpread(Registrar& ops, const char* op, bool root, bool withMean) {
  const auto spread = [=](const Operand& self, const Operand& dims, const Operand& correction, bool keepdim) {
    const StageRef source = floatingTensor(self);
    const Reduction over = reductionOf(source, dims);
    const auto [mean, variance, deviation] =
        spreadOf(source, over, correction.isNone() ? 1 : correction.real());
    const Operand result = over.result(root ? deviation : variance, source.dtype(), keepdim);
    return withMean ? Operand::List{result, over.result(mean, source.dtype(), keepdim)} : result;
  };
  // `unbiased` is a correction of 0 or 1, so the second schema also serves the overload that has both.
  ops.add(fmt::format("{}(Tensor self, bool unbiased=True)", op), OpClass::Reduction,
          [=](const Call& call) { return spread(call[0], {}, call[1], false); });
  ops.add(fmt::format("{}(Tensor self, int[]? dim, Scalar? correction=None, bool keepdim=False)", op),
          OpClass::Reduction,
          [=](const Call& call) { return spread(call[0], call[1], call[2], call[3].boolean()); });
}

StageRef logSumExp(const Call& call) {
  const StageRef given = plainTensor(call[0]);
  const StageRef source = castElements(given, floatingType(given.dtype()));
  const Reduction over = reductionOf(source, call[1]);
  return over.result(exponentials(source, over, true).logSum(), source.dtype(), call[2].boolean());
}

/// The norm of the magnitudes that `magnitude` gives.
StageRef normOf(const Reduction& over, double order, DType dtype, const ComputeBody& magnitude) {
  if (order == 0) {
    return over.reduce(Op::Add, dtype,
                       [&](const Indices& at) { return cast(notEqual(magnitude(at), 0), dtype); });
  }
  if (std::isinf(order)) return over.reduce(order > 0 ? Op::Max : Op::Min, dtype, magnitude);
  // The norm of one element is its magnitude, even where its power would overflow.
  if (order == 1 || over.count() == 1) return over.reduce(Op::Add, dtype, magnitude);
  const StageRef powers = over.reduce(Op::Add, dtype, [&](const Indices& at) {
    const Expr value = magnitude(at);
    return order == 2 ? value * value : apply(Op::Pow, value, realParameter(order, dtype));
  });
  return mapElements(powers, [&](const Expr& sum) {
    return order == 2 ? apply(Op::Sqrt, sum) : apply(Op::Pow, sum, realParameter(1 / order, dtype));
  });
}

StageRef vectorNorm(const Call& call) {
  const StageRef source = floatingTensor(call[0]);
  const double order = call[1].real();
  const DType result = call[4].isNone() ? source.dtype() : call[4].dtype();
  if (promoteTypes(source.dtype(), result) != result) {
    fail("dtype {} is narrower than the tensor's {}", name(result), name(source.dtype()));
  }
  const DType wide = computeType(result);
  const Reduction over = reductionOf(source, call[2]);
  if (order < 0 || std::isinf(order)) requireElements(source, over);
  const auto magnitude = [&](const Indices& at) { return apply(Op::Abs, cast(source.load(at), wide)); };
  return over.result(normOf(over, order, wide, magnitude), result, call[3].boolean());
}

/// Each element, combined by `step` with all before it along a dimension.
StageRef runningTotal(const StageRef& source, const Operand& dim, DType result, const Expr& start,
                      const std::function<Expr(const Expr&, const Expr&)>& step) {
  const int axis = static_cast<int>(wrapDim(dim.integer(), source.rank()));
  if (source.rank() == 0) return broadcastAs(source, {}, result);
  // A running total cannot be blocked, so float32 keeps its digits in a double, as in PyTorch.
  const DType wide = result == DType::Float32 ? DType::Float64 : computeType(result);
  return scan(source.shape(), axis, result, cast(start, wide), [&](const Expr& carry, const Indices& at) {
    return step(carry, cast(cast(source.load(at), result), wide));
  });
}

StageRef cumulative(const Call& call, Op combine) {
  const StageRef source = plainTensor(call[0]);
  return runningTotal(source, call[1], totalType(source, call[2]), combine == Op::Mul ? 1 : 0,
                      [=](const Expr& carry, const Expr& value) { return apply(combine, carry, value); });
}

StageRef cumulativeLogSumExp(const Call& call) {
  const StageRef source = floatingTensor(call[0]);
  return runningTotal(source, call[1], source.dtype(), -HUGE_VAL, logAddExp);
}

}  // namespace

void registerReductions(Registrar& ops) {
  const auto add = ops.adder(OpClass::Reduction);
  add("aten::sum(Tensor self, ScalarType? dtype=None)",
      [](const Call& call) { return total(Op::Add, plainTensor(call[0]), {}, false, call[1]); });
  add("aten::sum(Tensor self, int[]? dim, bool keepdim=False, ScalarType? dtype=None)", [](const Call& call) {
    return total(Op::Add, plainTensor(call[0]), call[1], call[2].boolean(), call[3]);
  });
  add("aten::prod(Tensor self, ScalarType? dtype=None)",
      [](const Call& call) { return total(Op::Mul, plainTensor(call[0]), {}, false, call[1]); });
  add("aten::prod(Tensor self, int dim, bool keepdim=False, ScalarType? dtype=None)", [](const Call& call) {
    return total(Op::Mul, plainTensor(call[0]), call[1], call[2].boolean(), call[3]);
  });
  add("aten::mean(Tensor self, ScalarType? dtype=None)",
      [](const Call& call) { return average(plainTensor(call[0]), {}, false, call[1]); });
  add("aten::mean(Tensor self, int[]? dim, bool keepdim=False, ScalarType? dtype=None)",
      [](const Call& call) { return average(plainTensor(call[0]), call[1], call[2].boolean(), call[3]); });
  registerExtreme(ops, "max", Op::Max);
  registerExtreme(ops, "min", Op::Min);
  add("aten::any(Tensor self, int[]? dim=None, bool keepdim=False)",
      [](const Call& call) { return quantify(Op::Or, call); });
  add("aten::all(Tensor self, int[]? dim=None, bool keepdim=False)",
      [](const Call& call) { return quantify(Op::And, call); });
  registerSpread(ops, "aten::var", false, false);
  registerSpread(ops, "aten::std", true, false);
  registerSpread(ops, "aten::var_mean", false, true);
  registerSpread(ops, "aten::std_mean", true, true);
  add("aten::logsumexp(Tensor self, int[] dim, bool keepdim=False)", logSumExp);
  add("aten::linalg_vector_norm(Tensor self, Scalar ord=2, int[]? dim=None, bool keepdim=False, "
      "ScalarType? dtype=None)",
      vectorNorm);
  add("aten::cumsum(Tensor self, int dim, ScalarType? dtype=None)",
      [](const Call& call) { return cumulative(call, Op::Add); });
  add("aten::cumprod(Tensor self, int dim, ScalarType? dtype=None)",
      [](const Call& call) { return cumulative(call, Op::Mul); });
  add("aten::logcumsumexp(Tensor self, int dim)", cumulativeLogSumExp);
}

}  // namespace frit
