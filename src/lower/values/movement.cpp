#include "lower/values/movement.h"

#include "base/error.h"
#include "lower/values/promotion.h"

namespace frit {

Indices shifted(Indices position, int64_t dim, int64_t amount) {
  position[dim].add(amount);
  return position;
}

StageRef quantizedLike(const StageRef& like, const StageRef& elements) {
  if (!isQuantized(like.dtype()) || isQuantized(elements.dtype())) return elements;
  return reinterpret(elements, like.dtype(), like->quantization);
}

StageRef remap(const StageRef& source, Shape shape, const std::function<Indices(Indices)>& map) {
  const auto body = [&](const Indices& position) { return source.load(map(position)); };
  return quantizedLike(source, compute(std::move(shape), body));
}

StageRef copyOf(const StageRef& source) {
  return remap(source, source.shape(), [](Indices position) { return position; });
}

void requireBroadcast(const StageRef& tensor, const Shape& shape) {
  if (broadcastShapes(tensor.shape(), shape) != shape) {
    fail("cannot broadcast {} to {}", str(tensor.shape()), str(shape));
  }
}

StageRef broadcastAs(const StageRef& source, const Shape& shape, DType dtype) {
  requireBroadcast(source, shape);
  if (source.dtype() != dtype && (isQuantized(source.dtype()) || isQuantized(dtype))) {
    fail("cannot convert {} to {}: use quantize_per_tensor or dequantize", name(source.dtype()), name(dtype));
  }
  const auto body = [&](const Indices& position) {
    return cast(source.loadBroadcast(position), storageType(dtype));
  };
  return quantizedLike(source, compute(shape, body));
}

StageRef joinByLoads(const std::vector<StageRef>& pieces, const Shape& shape, int64_t dim, DType dtype) {
  return compute(shape, [&](const Indices& position) {
    Expr value = constant(dtype, {});
    int64_t start = shape[dim];
    for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) {
      start -= piece->size(dim);
      const StageRef promoted = piece->dtype() == dtype ? *piece : broadcastAs(*piece, piece->shape(), dtype);
      value = promoted.loadOr(shifted(position, dim, -start), value);
    }
    return value;
  });
}

Expr fillValue(const Operand& value, DType dtype) {
  if (isQuantized(dtype)) fail("cannot fill a tensor of dtype {}", name(dtype));
  if (value.isNumber()) return checkedNumber(value.number(), dtype);
  const StageRef tensor = value.tensor();
  if (tensor.rank() != 0) fail("expected a value of rank 0, got shape {}", str(tensor.shape()));
  return cast(tensor.load({}), dtype);
}

ViewSource traceView(const StageRef& view, const std::function<bool(const StageRef&)>& stop) {
  ViewSource source{view, variables(view.shape())};
  while (!stop(source.stage)) {
    const Stage& stage = *source.stage;
    if (stage.kind != Stage::Kind::Compute || stage.body->op != Op::Load || stage.body->operands[0])
      return {};
    source.position = substitute(stage.body->indices, source.position);
    source.stage = StageRef(stage.body->stage);
  }
  return source;
}

}  // namespace frit
