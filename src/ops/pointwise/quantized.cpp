// Tensors quantized with one scale and zero point. These reach kernels as parameters, never as literals.
#include <cmath>

#include "base/error.h"
#include "ops/families.h"

namespace frit {
namespace {

StageRef quantizedOperand(const Operand& operand) {
  StageRef tensor = operand.tensor();
  if (!isQuantized(tensor.dtype())) fail("expected a quantized tensor, but got {}", name(tensor.dtype()));
  return tensor;
}

/// An element's distance from the zero point, as Float32.
Expr stepsAt(const StageRef& tensor, const Indices& position) {
  const Expr stored = cast(tensor.loadBroadcast(position), DType::Int32);
  return cast(stored - integerParameter(tensor->quantization.zeroPoint, DType::Int32), DType::Float32);
}

Expr realAt(const StageRef& tensor, const Indices& position) {
  return stepsAt(tensor, position) * realParameter(tensor->quantization.scale, DType::Float32);
}

/// The same value, rounded as PyTorch's vectorised addition rounds it. That decides the ties of a sum.
Expr addendAt(const StageRef& tensor, const Indices& position) {
  const Expr scale = realParameter(tensor->quantization.scale, DType::Float32);
  const Expr offset = scale * integerParameter(-tensor->quantization.zeroPoint, DType::Float32);
  return apply(Op::Fma, cast(tensor.loadBroadcast(position), DType::Float32), scale, offset);
}

/// Near a tie, PyTorch's results follow this factor and not a division by the scale.
float inverseScale(const Quantization& quantization) { return 1 / static_cast<float>(quantization.scale); }

/// The tensor whose elements lie `value * factor` steps from the zero point, rounded and saturated.
StageRef quantizedFrom(Shape shape, DType dtype, const Quantization& quantization, float factor,
                       const ComputeBody& value) {
  const int64_t low = lowest(dtype).integer();
  const int64_t high = highest(dtype).integer();
  if (quantization.zeroPoint < low || quantization.zeroPoint > high) {
    fail("zero_point {} is outside the range of {}", quantization.zeroPoint, name(dtype));
  }
  const StageRef integers = compute(std::move(shape), [&](const Indices& position) {
    const Expr steps = apply(Op::Round, value(position) * realParameter(factor, DType::Float32));
    const Expr level = steps + integerParameter(quantization.zeroPoint, DType::Float32);
    // Written so that NaN saturates too.
    const Expr capped = select(level < high, level, cast(high, DType::Float32));
    return cast(select(capped > low, capped, cast(low, DType::Float32)), storageType(dtype));
  });
  return reinterpret(integers, dtype, quantization);
}

StageRef quantizeTensor(const StageRef& tensor, DType dtype, const Quantization& quantization) {
  if (tensor.dtype() != DType::Float32) fail("expected a float32 tensor, but got {}", name(tensor.dtype()));
  if (!isQuantized(dtype)) fail("expected quint8 or qint8, but got {}", name(dtype));
  return quantizedFrom(tensor.shape(), dtype, quantization, inverseScale(quantization),
                       [&](const Indices& position) { return tensor.load(position); });
}

StageRef dequantizeTensor(const StageRef& tensor) {
  return compute(tensor.shape(), [&](const Indices& position) {
    return isQuantized(tensor.dtype()) ? realAt(tensor, position)
                                       : cast(tensor.load(position), DType::Float32);
  });
}

void requireOneQuantizedType(const StageRef& a, const StageRef& b) {
  if (a.dtype() != b.dtype()) fail("cannot combine {} with {}", name(a.dtype()), name(b.dtype()));
}

Operand combineQuantized(const Call& call, Op op) {
  const StageRef a = quantizedOperand(call[0]);
  const StageRef b = quantizedOperand(call[1]);
  requireOneQuantizedType(a, b);
  const Quantization result{call[2].real(), call[3].integer()};
  const Shape shape = broadcastShapes(a.shape(), b.shape());
  if (op == Op::Add) {
    return quantizedFrom(shape, a.dtype(), result, inverseScale(result), [&](const Indices& position) {
      return addendAt(a, position) + addendAt(b, position);
    });
  }
  const float scales = static_cast<float>(a->quantization.scale) * static_cast<float>(b->quantization.scale);
  return quantizedFrom(shape, a.dtype(), result, scales * inverseScale(result),
                       [&](const Indices& position) { return stepsAt(a, position) * stepsAt(b, position); });
}

/// Moves the zero point. If that would leave the dtype's range, it stops at the end and the scale grows.
Operand addNumberToQuantized(const Call& call) {
  const StageRef self = quantizedOperand(call[0]);
  const auto [scale, zeroPoint] = self->quantization;
  const auto low = static_cast<double>(lowest(self.dtype()).integer());
  const auto high = static_cast<double>(highest(self.dtype()).integer());
  const double shift = std::nearbyint(call[1].real() / scale);
  if (!std::isfinite(shift)) fail("cannot add {} at a scale of {}", call[1].real(), scale);
  const double moved = static_cast<double>(zeroPoint) - shift;
  const double span = std::fmax(high, moved) - std::fmin(low, moved);
  const Quantization result{span / (high - low) * scale,
                            static_cast<int64_t>(std::fmin(std::fmax(moved, low), high))};
  return quantizedFrom(self.shape(), self.dtype(), result, static_cast<float>(scale) * inverseScale(result),
                       [&](const Indices& position) {
                         return stepsAt(self, position) + realParameter(shift, DType::Float32);
                       });
}

/// Multiplies the scale. A negative factor also mirrors the integers within the dtype's range.
Operand multiplyQuantizedByNumber(const Call& call) {
  const StageRef self = quantizedOperand(call[0]);
  const auto [scale, zeroPoint] = self->quantization;
  const double factor = call[1].real();
  const int64_t mirrored = lowest(self.dtype()).integer() + highest(self.dtype()).integer() - zeroPoint;
  const Quantization result = factor == 0
                                  ? Quantization{}
                                  : Quantization{scale * std::abs(factor), factor > 0 ? zeroPoint : mirrored};
  return quantizedFrom(self.shape(), self.dtype(), result,
                       factor == 0 ? 0 : std::copysign(1.0F, static_cast<float>(factor)),
                       [&](const Indices& position) { return stepsAt(self, position); });
}

Operand concatenateQuantized(const Call& call) {
  if (call[0].list().empty()) fail("expected at least one tensor");
  const StageRef first = quantizedOperand(call[0].list().front());
  const Quantization result{call[2].isNone() ? first->quantization.scale : call[2].real(),
                            call[3].isNone() ? first->quantization.zeroPoint : call[3].integer()};
  Operand::List parts;
  for (const Operand& part : call[0].list()) {
    requireOneQuantizedType(first, part.tensor());
    const StageRef requantized = quantizeTensor(dequantizeTensor(part.tensor()), first.dtype(), result);
    parts.emplace_back(reinterpret(requantized, storageType(first.dtype())));
  }
  return reinterpret(call.op("aten::cat", {std::move(parts), call[1]}).tensor(), first.dtype(), result);
}

}  // namespace

void registerQuantized(Registrar& ops) {
  const auto add = [&](std::string_view schema, Operand (*lower)(const Call&)) {
    ops.add(schema, OpClass::Quantized, lower);
  };
  add("aten::quantize_per_tensor(Tensor self, float scale, int zero_point, ScalarType dtype)",
      [](const Call& call) -> Operand {
        return quantizeTensor(call[0].tensor(), call[3].dtype(), {call[1].real(), call[2].integer()});
      });
  add("aten::dequantize(Tensor self)",
      [](const Call& call) -> Operand { return dequantizeTensor(call[0].tensor()); });
  add("aten::int_repr(Tensor self)", [](const Call& call) -> Operand {
    const StageRef self = quantizedOperand(call[0]);
    return reinterpret(self, storageType(self.dtype()));
  });
  add("quantized::add(Tensor qa, Tensor qb, float scale, int zero_point)",
      [](const Call& call) { return combineQuantized(call, Op::Add); });
  add("quantized::mul(Tensor qa, Tensor qb, float scale, int zero_point)",
      [](const Call& call) { return combineQuantized(call, Op::Mul); });
  add("quantized::add(Tensor qa, Scalar b)", addNumberToQuantized);
  add("quantized::mul(Tensor qa, Scalar b)", multiplyQuantizedByNumber);
  add("quantized::cat(Tensor[] qx, int dim, float? scale, int? zero_point)", concatenateQuantized);
}

}  // namespace frit
