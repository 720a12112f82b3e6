#include "expr/stage.h"

#include "base/error.h"

namespace frit {
namespace {

/// Fills in what follows from the body, and checks the limits on sizes.
StageRef finishStage(Stage stage) {
  numel(stage.shape);
  numel(stage.domain);
  stage.body = cast(stage.body, stage.body.dtype());
  if (!isQuantized(stage.dtype) && stage.kind != Stage::Kind::Scan) stage.dtype = stage.body.dtype();
  return StageRef(std::move(stage));
}

Op combineIn(DType dtype, Op combine) {
  if (dtype != DType::Bool) return combine;
  return combine == Op::Add || combine == Op::Max || combine == Op::Or ? Op::Or : Op::And;
}

Stage reduction(const Shape& shape, const Shape& extents, Op combine, DType dtype, const ReduceBody& body) {
  if (dtype != computeType(dtype))
    fail("cannot reduce in {}: cast to {} first", name(dtype), name(computeType(dtype)));
  return {.kind = Stage::Kind::Reduce,
          .shape = shape,
          .domain = append(shape, extents),
          .body = cast(body(variables(shape), variables(extents, static_cast<int>(shape.size()))), dtype),
          .combine = combineIn(dtype, combine)};
}

Expr carryOf(const Expr& initial) { return makeExpr({.op = Op::Carry, .dtype = initial.dtype()}); }

}  // namespace

Expr StageRef::load(Indices indices) const { return loadOr(std::move(indices), {}); }

Expr StageRef::loadOr(Indices indices, const Expr& outside) const {
  if (indices.size() != shape().size())
    fail("{} indices for a tensor of shape {}", indices.size(), str(shape()));
  Node node{.op = Op::Load, .dtype = storageType(dtype()), .indices = std::move(indices), .stage = stage_};
  if (outside) node.operands[0] = cast(outside, node.dtype);
  if (outside && numel() == 0) return node.operands[0];
  return makeExpr(std::move(node));
}

Expr StageRef::loadBroadcast(const Indices& indices) const {
  if (indices.size() < shape().size()) fail("cannot broadcast {} to rank {}", str(shape()), indices.size());
  Indices own(indices.end() - rank(), indices.end());
  for (size_t dim = 0; dim < own.size(); ++dim) {
    if (shape()[dim] == 1) own[dim] = 0;
  }
  return load(std::move(own));
}

StageRef inputStage(int argument, DType dtype, Shape shape, Shape strides, Quantization quantization) {
  return StageRef({.kind = Stage::Kind::Input,
                   .dtype = dtype,
                   .quantization = quantization,
                   .shape = std::move(shape),
                   .argument = argument,
                   .strides = std::move(strides)});
}

StageRef constantStage(const Tensor& tensor) {
  return StageRef({.kind = Stage::Kind::Constant,
                   .dtype = tensor.dtype(),
                   .quantization = tensor.quantization(),
                   .shape = tensor.sizes(),
                   .strides = tensor.strides(),
                   .tensor = tensor});
}

StageRef compute(Shape shape, const ComputeBody& body) {
  numel(shape);
  Stage stage{.shape = shape, .domain = shape};
  stage.body = body(variables(stage.shape));
  return finishStage(std::move(stage));
}

StageRef asWindow(const StageRef& source) {
  Stage stage = *source;
  stage.window = stage.kind == Stage::Kind::Compute;
  return StageRef(std::move(stage));
}

StageRef reduce(Shape shape, const Shape& extents, Op combine, DType dtype, const ReduceBody& body,
                int64_t unrollLimit) {
  const int64_t count = numel(extents);
  if (count > unrollLimit) return finishStage(reduction(shape, extents, combine, dtype, body));
  return compute(std::move(shape), [&](const Indices& position) {
    Expr total = constant(dtype, identity(combine, dtype));
    for (int64_t step = 0; step < count; ++step) {
      const Expr term = cast(body(position, delinearize(step, extents)), dtype);
      total = step == 0 ? term : apply(combine, total, term);
    }
    return total;
  });
}

StageRef contract(Shape shape, const Shape& extents, DType dtype, const ReduceBody& left,
                  const ReduceBody& right) {
  const ReduceBody product = [&](const Indices& position, const Indices& reduced) {
    return cast(left(position, reduced), dtype) * cast(right(position, reduced), dtype);
  };
  if (numel(extents) <= kTinyExtent) return reduce(std::move(shape), extents, Op::Add, dtype, product);
  Stage stage = reduction(shape, extents, Op::Add, dtype, product);
  stage.contraction = isFloating(dtype);
  return finishStage(std::move(stage));
}

StageRef fold(Shape shape, const Shape& extents, const ComputeBody& initial,
              const std::function<Expr(const Expr&, const Indices&, const Indices&)>& step) {
  if (numel(extents) == 0) return compute(std::move(shape), initial);
  const Indices position = variables(shape);
  Stage stage{.kind = Stage::Kind::Fold, .shape = shape, .domain = append(shape, extents)};
  stage.initial = initial(position);
  const Indices reduced = variables(extents, static_cast<int>(shape.size()));
  stage.body = cast(step(carryOf(stage.initial), position, reduced), stage.initial.dtype());
  return finishStage(std::move(stage));
}

StageRef scan(Shape shape, int axis, DType dtype, const Expr& initial,
              const std::function<Expr(const Expr&, const Indices&)>& step) {
  Stage stage{.kind = Stage::Kind::Scan, .shape = shape, .domain = shape, .initial = initial, .axis = axis};
  stage.body = cast(step(carryOf(initial), variables(stage.shape)), initial.dtype());
  stage.dtype = dtype;
  return finishStage(std::move(stage));
}

StageRef update(const StageRef& base, Shape domain, const std::function<Indices(const Indices&)>& target,
                const ComputeBody& value, bool accumulate, Op combine) {
  if (numel(domain) == 0) return base;
  const Indices position = variables(domain);
  const bool unspecified = base->kind == Stage::Kind::Update && !base->body;
  Stage stage{.kind = Stage::Kind::Update,
              .dtype = base.dtype(),
              .quantization = base->quantization,
              .shape = base.shape(),
              .domain = std::move(domain),
              .body = cast(value(position), base.dtype()),
              .combine = combineIn(base.dtype(), combine),
              .base = unspecified && !accumulate ? nullptr : base.stage(),
              .target = target(position),
              .accumulate = accumulate};
  if (base.numel() == 0) fail("index out of range for a tensor of shape {}", str(base.shape()));
  return finishStage(std::move(stage));
}

StageRef routine(Routine which, const std::vector<StageRef>& operands, Shape settings, Shape shape,
                 DType dtype, int64_t batchRank) {
  if (numel(shape) == 0)
    return compute(std::move(shape), [&](const Indices&) { return constant(dtype, {}); });
  Stage stage{.kind = Stage::Kind::Routine,
              .dtype = dtype,
              .shape = shape,
              .domain = shape,
              .strides = contiguousStrides(shape),
              .axis = static_cast<int>(batchRank),
              .routine = which,
              .settings = std::move(settings)};
  for (const StageRef& operand : operands) stage.operands.push_back(operand.load(variables(operand.shape())));
  return StageRef(std::move(stage));
}

StageRef uninitialized(Shape shape, DType dtype) {
  numel(shape);
  return StageRef({.kind = Stage::Kind::Update, .dtype = dtype, .shape = std::move(shape), .domain = {0}});
}

StageRef reinterpret(const StageRef& source, DType dtype, Quantization quantization) {
  if (storageType(dtype) != storageType(source.dtype())) {
    fail("cannot view {} as {}", name(source.dtype()), name(dtype));
  }
  return StageRef({.dtype = dtype,
                   .quantization = quantization,
                   .shape = source.shape(),
                   .domain = source.shape(),
                   .body = source.load(variables(source.shape()))});
}

std::vector<const Node*> nodesOf(const Stage& stage) {
  std::vector<const Node*> nodes;
  nodes.reserve(8);
  for (const Index& index : stage.target) collectData(index, nodes);
  for (const Expr& operand : stage.operands) collectNodes(operand, nodes);
  collectNodes(stage.initial, nodes);
  collectNodes(stage.body, nodes);
  return nodes;
}

std::vector<int> sourceIds(const Stage& stage) {
  std::vector<int> sources;
  if (stage.base) sources.push_back(stage.base->id);
  for (const Node* node : nodesOf(stage)) {
    if (node->stage) sources.push_back(node->stage->id);
  }
  return sources;
}

}  // namespace frit
