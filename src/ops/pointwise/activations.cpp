// The activation functions of neural networks.
#include <numbers>

#include "base/error.h"
#include "lower/values/movement.h"
#include "lower/values/promotion.h"
#include "ops/common/elementwise.h"
#include "ops/families.h"

namespace frit {
namespace {

Expr clipped(const Elements& x, const Expr& value, double low, double high) {
  return atMost(atLeast(value, x.literal(low)), x.literal(high));
}

/// `value` times operand `k`, which is nearly always 1.
Expr timesSetting(const Elements& x, const Expr& value, size_t k) {
  return x.known(k) == 1 ? value : value * x.precise(k);
}

Operand lowerRelu(const Call& call) {
  const StageRef self = call[0].tensor();
  if (!isQuantized(self.dtype())) {
    return elementwise(call.operands(), admit(Takes::Numbers, self.dtype()),
                       [](const Elements& x) { return atLeast(x[0], x.literal(0)); });
  }
  const StageRef integers = compute(self.shape(), [&](const Indices& position) {
    return maximum(self.load(position),
                   integerParameter(self->quantization.zeroPoint, storageType(self.dtype())));
  });
  return reinterpret(integers, self.dtype(), self->quantization);
}

Expr leaky(const Expr& value, const Expr& slope) { return select(value > 0, value, value * slope); }

Operand lowerPrelu(const Call& call) {
  const StageRef self = call[0].tensor();
  const StageRef weight = call[1].tensor();
  const int64_t channels = self.rank() > 1 ? self.size(1) : 1;
  if (weight.dtype() != self.dtype())
    fail("expected a {} weight, but got {}", name(self.dtype()), name(weight.dtype()));
  if (weight.rank() > 1 || (weight.numel() != 1 && weight.numel() != channels)) {
    fail("expected one weight, or one for each of {} channels, but got {}", channels, str(weight.shape()));
  }
  const DType wide = computeType(admit(Takes::Floats, self.dtype()));
  return compute(self.shape(), [&](const Indices& position) {
    const Expr slope = weight.loadBroadcast({self.rank() > 1 ? position[1] : Index(0)});
    return cast(leaky(cast(self.load(position), wide), cast(slope, wide)), self.dtype());
  });
}

Expr exponentialLinear(const Elements& x) {
  const Expr value = x[0];
  const Expr tail = apply(Op::Expm1, timesSetting(x, value, 3));
  return timesSetting(x, select(value > 0, value, timesSetting(x, tail, 1)), 2);
}

Operand lowerSelu(const Call& call) {
  constexpr double kAlpha = 1.6732632423543772;
  constexpr double kScale = 1.0507009873554805;
  return call.op("aten::elu", {call[0], kAlpha, kScale});
}

Expr gaussianLinear(const Elements& x) {
  const Expr value = x[0];
  const std::string& form = x.operand(1).string();
  if (form == "none") return apply(Op::Gelu, value);
  if (form != "tanh") fail("approximate must be 'none' or 'tanh', not '{}'", form);
  // (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative u.
  constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Expr slope = apply(Op::Fma, value * value, x.literal(kLinear * 0.044715), x.literal(kLinear));
  return value * apply(Op::Sigmoid, value * slope);
}

Expr mishOf(const Elements& x) {
  // tanh(log(1 + e)) is n / (n + 2) for n = e * (e + 2). Past 20 that is 1 in any precision.
  const Expr e = apply(Op::Exp, atMost(x[0], x.literal(20)));
  const Expr n = e * (e + 2);
  return x[0] * (n / (n + 2));
}

Expr softplusOf(const Elements& x) {
  const Expr scaled = timesSetting(x, x[0], 1);
  const Expr smooth = atLeast(scaled, x.literal(0)) + softplusTail(scaled);
  return select(scaled > x.precise(2), x[0], x.known(1) == 1 ? smooth : smooth / x.precise(1));
}

Operand lowerHardtanh(const Call& call) {
  const DType dtype = admit(Takes::Numbers, resultType({call[0]}));
  if (isFloating(dtype)) return call.op("aten::clamp", call.operands());
  // The bounds are truncated, so that they do not promote the tensor.
  Operand::List operands{call[0]};
  for (const size_t k : {1, 2}) {
    const Scalar bound = convert(Scalar::ofReal(call[k].real()), DType::Float64, DType::Int64);
    operands.emplace_back(Number{DType::Int64, bound, call[k].number().varying});
  }
  return call.op("aten::clamp", std::move(operands));
}

Expr hardSigmoid(const Elements& x) { return clipped(x, x[0] + 3, 0, 6) * (1.0 / 6); }

Expr softShrink(const Elements& x) {
  const double limit = x.operand(1).real();
  if (!(limit >= 0 && limit <= largestFinite(x.dtype())))
    fail("lambd must be finite and not negative, but is {}", limit);
  const Expr value = x[0];
  return select(abs(value) <= x[1], x.literal(0), value - apply(Op::CopySign, x[1], value));
}

Operand lowerGlu(const Call& call) {
  const StageRef self = call[0].tensor();
  const DType wide = computeType(admit(Takes::Floats, self.dtype()));
  if (self.rank() == 0) fail("cannot halve a tensor of rank 0");
  const int64_t dim = wrapDim(call[1].integer(), self.rank());
  if (self.size(dim) % 2 != 0) fail("dimension {} has the odd size {}", dim, self.size(dim));
  const Shape shape = withSize(self.shape(), dim, self.size(dim) / 2);
  return compute(shape, [&](const Indices& position) {
    const Indices gate = shifted(position, dim, shape[dim]);
    return cast(cast(self.load(position), wide) * apply(Op::Sigmoid, cast(self.load(gate), wide)),
                self.dtype());
  });
}

}  // namespace

void registerActivations(Registrar& ops) {
  using enum Takes;
  ops.add("aten::relu(Tensor self)", OpClass::Elementwise, lowerRelu);
  addElementwise(ops, "aten::relu6(Tensor self)", Numbers,
                 [](const Elements& x) { return clipped(x, x[0], 0, 6); });
  addElementwise(ops, "aten::leaky_relu(Tensor self, Scalar negative_slope=0.01)", Floats,
                 [](const Elements& x) { return leaky(x[0], x.precise(1)); });
  ops.add("aten::prelu(Tensor self, Tensor weight)", OpClass::Elementwise, lowerPrelu);
  addElementwise(ops, "aten::elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)", Floats,
                 exponentialLinear);
  ops.add("aten::selu(Tensor self)", OpClass::Elementwise, lowerSelu);

  addElementwise(ops, "aten::sigmoid(Tensor self)", AsFloats, Op::Sigmoid);
  addElementwise(ops, "aten::silu(Tensor self)", Floats,
                 [](const Elements& x) { return x[0] * apply(Op::Sigmoid, x[0]); });
  addElementwise(ops, "aten::gelu(Tensor self, str approximate=\"none\")", Floats, gaussianLinear);
  addElementwise(ops, "aten::mish(Tensor self)", Floats, mishOf);
  addElementwise(ops, "aten::softplus(Tensor self, Scalar beta=1, Scalar threshold=20)", Floats, softplusOf);
  addElementwise(ops, "aten::log_sigmoid(Tensor self)", Floats,
                 [](const Elements& x) { return atMost(x[0], x.literal(0)) - softplusTail(x[0]); });
  ops.add("aten::glu(Tensor self, int dim=-1)", OpClass::Elementwise, lowerGlu);

  ops.add("aten::hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1)", OpClass::Elementwise,
          lowerHardtanh);
  addElementwise(ops, "aten::hardsigmoid(Tensor self)", Floats, hardSigmoid);
  addElementwise(ops, "aten::hardswish(Tensor self)", Floats,
                 [](const Elements& x) { return x[0] * hardSigmoid(x); });
  addElementwise(ops, "aten::hardshrink(Tensor self, Scalar lambd=0.5)", Floats,
                 [](const Elements& x) { return select(abs(x[0]) <= x.checked(1), x.literal(0), x[0]); });
  addElementwise(ops, "aten::hardshrink_backward(Tensor grad_out, Tensor self, Scalar lambd)", Floats,
                 [](const Elements& x) { return select(abs(x[1]) > x.checked(2), x[0], x.literal(0)); });
  addElementwise(ops, "aten::softshrink(Tensor self, Scalar lambd=0.5)", Floats, softShrink);
  addElementwise(ops, "aten::threshold(Tensor self, Scalar threshold, Scalar value)", Numbers,
                 [](const Elements& x) { return select(x[0] <= x.precise(1), x.checked(2), x[0]); });
}

}  // namespace frit
