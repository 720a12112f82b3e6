// Elementwise ops, products, reductions and random numbers.
#include "ops/common/statistics.h"
#include "ops/onnx_nodes/array.h"

namespace frit::onnx_nodes {
namespace {

Array divide(const Array& a, const Array& b) { return isFloating(a.dtype()) ? a / b : a("div", b, "trunc"); }

Array power(const Array& base, const Array& exponent) {
  const Operand literal = numberIfLiteral(exponent);
  if (isFloating(base.dtype())) {
    return literal.isNumber()
               ? base("pow", literal)
               : base.widened()("pow", exponent.to(computeType(base.dtype()))).to(base.dtype());
  }
  const DType dtype = isFloating(exponent.dtype()) ? DType::Float64 : DType::Int64;
  return base.to(dtype)("pow", exponent.to(dtype)).to(base.dtype());
}

Array modulo(const Array& a, const Array& b, bool truncated) {
  return a(truncated ? "fmod" : "remainder", b);
}

Array clip(const Array& x, const Operand& least, const Operand& greatest) {
  if (least.isNone() && greatest.isNone()) return x;
  // An attribute's bound may be float32's greatest value, which a half type does not hold.
  const Array wide = isFloating(x.dtype()) ? x.widened() : x;
  return wide("clamp", numberIfLiteral(least), numberIfLiteral(greatest)).to(x.dtype());
}

Array shiftBits(const Array& x, const Array& count, const std::string& direction, bool isUnsigned64) {
  if (choose("direction", direction, {"LEFT", "RIGHT"}) == 0) return x("bitwise_left_shift", count);
  const Array shifted = x("bitwise_right_shift", count);
  if (!isUnsigned64) return shifted;
  // The sign's copies are cleared.
  return shifted.make(shifted.shape(), [&](const Indices& at) {
    const Expr by = count.loadBroadcast(at);
    const Expr cleared = shifted.load(at) & ~apply(Op::ShiftLeft, cast(-1, DType::Int64), 64 - by);
    return select((by < 0) | (by > 63), 0, cleared);
  });
}

Array checkUnsigned(const Array& x) {
  return x.with(mapElements(x, [](const Expr& value) {
    return check(value, value >= 0, "a uint64 of 2^63 or more is not supported in this op");
  }));
}

Array swish(const Array& x, double alpha) {
  return alpha == 1 ? x("silu") : (x.widened() * (x.widened() * alpha)("sigmoid")).to(x.dtype());
}

Array gemm(Array a, const Array& b, const MaybeArray& c, double alpha, double beta, bool transposeA,
           bool transposeB) {
  b.requireRank(2);
  if (transposeA && a.rank() > 1) a = a("mT");
  const bool adds = c && beta != 0;
  if (alpha == 1 && (!adds || beta == 1))
    return a("linear", transposeB ? b : b("t"), adds ? c : MaybeArray());
  const DType wide = isFloating(a.dtype()) ? computeType(a.dtype()) : DType::Float64;
  const Array product = a("linear", transposeB ? b : b("t")).to(wide) * alpha;
  return (adds ? product + c.to(wide) * beta : product).to(a.dtype());
}

Array groupedMatMul(const Array& x, const Array& weights, const Array& groups, const MaybeArray& bias,
                    bool transposed) {
  x.requireRank(2);
  weights.requireRank(3);
  groups.requireRank(2);
  const Operand picks = Operand::List{groups};
  const Array chosen = (transposed ? weights("mT") : weights)("index", picks);
  const Array product = x.reshape({x.size(0), 1, 1, x.size(1)})("matmul", chosen)("squeeze", 2);
  return bias ? product + bias("index", picks) : product;
}

Array reduceOver(const std::string& kind, const Array& x, Shape axes, bool keep, bool noneIfEmpty) {
  if (axes.empty() && !noneIfEmpty) axes = countFrom(0, x.rank());
  for (int64_t& axis : axes) axis = x.axis(axis);
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  const bool isLogarithm = kind == "logsum" || kind == "logsumexp";
  const bool needsReals = !isFloating(x.dtype()) && (isLogarithm || kind == "norm");
  const DType wide = needsReals                               ? DType::Float64
                     : kind == "mean" && isInteger(x.dtype()) ? DType::Int64
                                                              : computeType(x.dtype());
  if (kind == "logsumexp") return axes.empty() ? x : x.to(wide)("logsumexp", axes, keep).to(x.dtype());

  const Reduction over(x.shape(), axes);
  const auto element = [&](const Indices& at) {
    const Expr value = cast(x.load(at), wide);
    return kind == "squares" || kind == "norm" ? value * value : value;
  };
  const Op combine = kind == "max" ? Op::Max : kind == "min" ? Op::Min : kind == "prod" ? Op::Mul : Op::Add;
  if (kind == "mean" && isFloating(wide))
    return x.with(over.result(over.mean(wide, element), x.dtype(), keep));
  // The extremes of nothing are those of the dtype itself, and not of the wider one.
  const DType dtype = over.count() == 0 && isInteger(x.dtype()) ? x.dtype() : wide;
  const StageRef total = mapElements(over.reduce(combine, wide, element), [&](const Expr& value) {
    if (dtype != wide) return constant(dtype, identity(combine, dtype));
    if (kind == "mean") return value / integerParameter(over.count(), wide);
    return kind == "norm" ? apply(Op::Sqrt, value) : isLogarithm ? apply(Op::Log, value) : value;
  });
  return x.with(over.result(total, x.dtype(), keep));
}

Shape spatialAxes(const Array& x, std::optional<bool> channelsLast) {
  return channelsLast.value_or(false) ? countFrom(1, x.rank() - 1) : countFrom(2, x.rank());
}

Array argExtreme(const std::string& op, const Array& x, int64_t axis, bool keep, bool last) {
  if (!last) return x(op, axis, keep);
  return x("flip", axis)(op, axis, keep)("rsub", varyingInteger(x.size(x.axis(axis)) - 1));
}

Array hardmax(const Array& x, int64_t dim) {
  const int64_t axis = x.axis(dim);
  const Array first = x("argmax", axis, true);
  return x.make(x.shape(), [&](const Indices& at) {
    return cast(equal(indexValue(at[axis]), first.loadBroadcast(at)), x.dtype());
  });
}

/// ONNX asks more than ATen gives: a logarithm near 0 keeps its digits. So the 1 that the greatest element
/// adds to the sum is left out, and log1p puts it back.
Array logSoftmax(const Array& x, const Shape& axes) {
  const Reduction over(floatingTensor(x).shape(), axes.empty() ? countFrom(0, x.rank()) : axes);
  const DType wide = computeType(x.dtype());
  const StageRef greatest = over.reduce(Op::Max, wide, [&](const Indices& at) { return loadWide(x, at); });
  const auto below = [&](const Indices& at) { return loadWide(x, at) - over.load(greatest, at); };
  const StageRef ties =
      over.reduce(Op::Add, wide, [&](const Indices& at) { return cast(equal(below(at), 0), wide); });
  const StageRef others = over.reduce(Op::Add, wide, [&](const Indices& at) {
    const Expr distance = below(at);
    return select(equal(distance, 0), 0, apply(Op::Exp, distance));
  });
  const StageRef logarithm = compute(over.kept(), [&](const Indices& at) {
    return apply(Op::Log1p, others.load(at) + (ties.load(at) - 1));
  });
  return x.make(x.shape(),
                [&](const Indices& at) { return cast(below(at) - over.load(logarithm, at), x.dtype()); });
}

/// Before opset 13, softmax and its like take all the dimensions from `dim` on as one.
Array overTrailing(const std::string& op, const Array& x, int64_t dim) {
  const int64_t axis = x.axis(dim);
  return axis == x.rank() - 1 ? x(op, -1) : x("flatten", axis)(op, -1).reshape(x.shape());
}

Array accumulate(const std::string& op, Array x, int64_t dim, bool exclusive, bool reversed) {
  const int64_t axis = x.axis(dim);
  if (reversed) x = x("flip", axis);
  if (exclusive) {
    x = x.make(x.shape(),
               [&](const Indices& at) { return x.loadOr(shifted(at, axis, -1), op == "cumsum" ? 0 : 1); });
  }
  x = x(op, axis).to(x.dtype());
  return reversed ? x("flip", axis) : x;
}

Operand random(const Call& call, const std::string& op, const Shape& shape, DType dtype) {
  return call.op("aten::" + op, {shape, scalarTypeCode(dtype)});
}

Array randomChoice(const Array& weights, int64_t count) { return weights("multinomial", count, true); }

Operand::List dropout(const Array& x, const Operand& ratio, std::optional<int64_t> training) {
  const double rate = training.value_or(0) == 0 ? 0 : ratio.isNone() ? 0.5 : readAs<double>(x.call(), ratio);
  if (rate == 0) return {x, x("ones_like", scalarTypeCode(DType::Bool))};
  return x.apply("native_dropout", {x, rate, true}).list();
}

}  // namespace

void defineArithmetic(Registrar& registrar) {
  define(registrar, "Accumulate", accumulate);
  define(registrar, "AddAny", addAny);
  define(registrar, "ArgExtreme", argExtreme);
  define(registrar, "BitShift", shiftBits);
  define(registrar, "CheckUnsigned", checkUnsigned);
  define(registrar, "Clip", clip);
  define(registrar, "Div", divide);
  define(registrar, "Gemm", gemm);
  define(registrar, "GroupedMatMul", groupedMatMul);
  define(registrar, "Hardmax", hardmax);
  define(registrar, "LogSoftmax", logSoftmax);
  define(registrar, "Mod", modulo);
  define(registrar, "OverTrailing", overTrailing);
  define(registrar, "Pow", power);
  define(registrar, "Random", random);
  define(registrar, "RandomChoice", randomChoice);
  define(registrar, "RandomDropout", dropout);
  define(registrar, "Reduce", reduceOver);
  define(registrar, "SpatialAxes", spatialAxes);
  define(registrar, "Swish", swish);
}

}  // namespace frit::onnx_nodes
