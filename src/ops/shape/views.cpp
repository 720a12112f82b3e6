// Views that keep every element: they reshape, reorder or broadcast. Those that pick some are in slices.cpp.
#include "ops/shape/views.h"

#include <algorithm>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "lower/values/strides.h"
#include "ops/families.h"

namespace frit {
namespace {

/// Works out the size that is given as -1, if one is.
Shape inferShape(const Shape& requested, int64_t count) {
  Shape shape = requested;
  const auto unknown = std::ranges::find(shape, -1);
  if (std::ranges::count(shape, -1) > 1) fail("only one size of {} can be inferred", str(requested));
  if (unknown != shape.end()) {
    *unknown = 1;
    if (numel(shape) == 0) fail("the -1 in {} could be any size", str(requested));
    *unknown = count / numel(shape);
  }
  if (numel(shape) != count) fail("shape {} is invalid for {} elements", str(requested), count);
  return shape;
}

/// A view where eager's strides allow one, and otherwise a copy.
Operand viewOrCopy(const Call& call, const Shape& requested) {
  const StageRef self = call[0].tensor();
  StageRef result = reshapeView(self, inferShape(requested, self.numel()));
  Aliases& aliases = call.lowering().aliases();
  if (!aliases.enabled() || canView(self.shape(), aliases.strides(self), result.shape())) return result;
  return aliases.allocate(result, contiguousStrides(result.shape()));
}

/// Eager refuses strides that allow no view. An index map needs none, so a graph takes inputs of any layout.
Operand viewAs(const Call& call, const Shape& requested) {
  const StageRef self = call[0].tensor();
  return reshapeView(self, inferShape(requested, self.numel()));
}

Operand viewAsDType(const Call& call) {
  const StageRef self = call[0].tensor();
  if (call[1].dtype() != self.dtype())
    fail("cannot view the bits of {} as {}", name(self.dtype()), name(call[1].dtype()));
  return copyOf(self);
}

Operand flattenDims(const Call& call) {
  Shape shape = call[0].tensor().shape();
  const int64_t first = wrapDim(call[1].integer(), std::ssize(shape));
  const int64_t last = wrapDim(call[2].integer(), std::ssize(shape));
  if (first > last) fail("the first dimension, {}, comes after the last, {}", first, last);
  if (shape.empty()) return viewOrCopy(call, {1});
  shape[first] = numel(Shape(shape.begin() + first, shape.begin() + last + 1));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return viewOrCopy(call, shape);
}

Operand unflattenDim(const Call& call) {
  const StageRef self = call[0].tensor();
  const int64_t dim = existingDim(self, call[1].integer());
  const Shape sizes = inferShape(call[2].integers(), self.size(dim));
  if (sizes.empty()) fail("expected at least one size");
  Shape shape = self.shape();
  shape.insert(shape.erase(shape.begin() + dim), sizes.begin(), sizes.end());
  return reshapeView(self, shape);
}

/// Dimension k of the result is dimension order[k] of the source. Any that is left out has one element.
StageRef reorderView(const StageRef& source, const Shape& order) {
  Shape shape;
  for (const int64_t dim : order) shape.push_back(source.size(dim));
  return remap(source, shape, [&](Indices position) {
    Indices original(source.rank());
    for (size_t dim = 0; dim < order.size(); ++dim) original[order[dim]] = std::move(position[dim]);
    return original;
  });
}

Shape everyDim(const StageRef& tensor) { return countFrom(0, tensor.rank()); }

Operand permuteDims(const Call& call) {
  const StageRef self = call[0].tensor();
  const Shape order = call[1].integers();
  if (std::ssize(order) != self.rank())
    fail("{} is no order for the dimensions of {}", str(order), str(self.shape()));
  return reorderView(self, distinctDims(order, self.rank()));
}

Operand transposeMatrix(const Call& call) {
  const StageRef self = call[0].tensor();
  if (self.rank() > 2) fail("expected at most 2 dimensions, got shape {}", str(self.shape()));
  return transposeView(self, 0, -1);
}

Operand reverseDims(const Call& call) {
  Shape order = everyDim(call[0].tensor());
  std::ranges::reverse(order);
  return reorderView(call[0].tensor(), order);
}

Operand moveDims(const Call& call) {
  const StageRef self = call[0].tensor();
  const Shape from = distinctDims(call[1].integers(), self.rank());
  const Shape to = distinctDims(call[2].integers(), self.rank());
  if (from.size() != to.size()) fail("cannot move dimensions {} to {}", str(from), str(to));
  Shape staying = everyDim(self);
  std::erase_if(staying, [&](int64_t dim) { return std::ranges::count(from, dim) != 0; });
  auto next = staying.begin();
  Shape order = everyDim(self);
  for (int64_t& dim : order) {
    const auto moved = std::ranges::find(to, dim);
    dim = moved != to.end() ? from[moved - to.begin()] : *next++;
  }
  return reorderView(self, order);
}

StageRef squeezeDims(const StageRef& source, const Shape& dims) {
  Shape kept = everyDim(source);
  std::erase_if(kept,
                [&](int64_t dim) { return source.size(dim) == 1 && std::ranges::count(dims, dim) != 0; });
  return reorderView(source, kept);
}

StageRef expandTo(const StageRef& source, const Shape& requested) {
  const int64_t added = std::ssize(requested) - source.rank();
  bool valid = added >= 0;
  Shape shape = requested;
  for (int64_t dim = 0; valid && dim < source.rank(); ++dim) {
    int64_t& size = shape[added + dim];
    if (size == -1) size = source.size(dim);
    valid = size == source.size(dim) || source.size(dim) == 1;
  }
  if (!valid) fail("cannot expand {} to {}", str(source.shape()), str(requested));
  return broadcastAs(source, shape, source.dtype());
}

}  // namespace

int64_t existingDim(const StageRef& tensor, int64_t dim) {
  if (tensor.rank() == 0) fail("expected a tensor with at least one dimension");
  return wrapDim(dim, tensor.rank());
}

Shape distinctDims(Shape dims, int64_t rank) {
  for (auto dim = dims.begin(); dim != dims.end(); ++dim) {
    *dim = wrapDim(*dim, rank);
    if (std::find(dims.begin(), dim, *dim) != dim) fail("dimension {} is given more than once", *dim);
  }
  return dims;
}

StageRef reshapeView(const StageRef& source, Shape shape) {
  if (source.numel() == 0)
    return remap(source, std::move(shape), [&](const Indices&) { return Indices(source.rank()); });
  const Shape strides = contiguousStrides(shape);
  return remap(source, std::move(shape), [&](const Indices& position) {
    return delinearize(linearize(position, strides), source.shape());
  });
}

StageRef transposeView(const StageRef& source, int64_t first, int64_t second) {
  first = wrapDim(first, source.rank());
  second = wrapDim(second, source.rank());
  Shape order = everyDim(source);
  if (first != second) std::swap(order[first], order[second]);
  return reorderView(source, order);
}

StageRef unsqueezeView(const StageRef& source, int64_t dim) {
  dim = wrapDim(dim, source.rank() + 1);
  Shape shape = source.shape();
  shape.insert(shape.begin() + dim, 1);
  return remap(source, std::move(shape), [&](Indices position) {
    position.erase(position.begin() + dim);
    return position;
  });
}

void registerViews(Registrar& registrar) {
  const auto add = registrar.adder(OpClass::View);
  add("aten::alias(Tensor self)", [](const Call& call) { return copyOf(call[0].tensor()); });
  add("aten::view(Tensor self, ScalarType dtype)", viewAsDType);
  add("aten::view(Tensor self, int[] size)",
      [](const Call& call) { return viewAs(call, call[1].integers()); });
  add("aten::view_as(Tensor self, Tensor other)",
      [](const Call& call) { return viewAs(call, call[1].tensor().shape()); });
  add("aten::_reshape_alias(Tensor self, int[] size, int[] stride)",
      [](const Call& call) { return viewAs(call, call[1].integers()); });
  add("aten::reshape(Tensor self, int[] shape)",
      [](const Call& call) { return viewOrCopy(call, call[1].integers()); });
  add("aten::reshape_as(Tensor self, Tensor other)",
      [](const Call& call) { return viewOrCopy(call, call[1].tensor().shape()); });
  add("aten::flatten(Tensor self, int start_dim=0, int end_dim=-1)", flattenDims);
  add("aten::unflatten(Tensor self, int dim, int[] sizes)", unflattenDim);
  add("aten::permute(Tensor self, int[] dims)", permuteDims);
  add("aten::movedim(Tensor self, int[] source, int[] destination)", moveDims);
  add("aten::transpose(Tensor self, int dim0, int dim1)",
      [](const Call& call) { return transposeView(call[0].tensor(), call[1].integer(), call[2].integer()); });
  add("aten::t(Tensor self)", transposeMatrix);
  add("aten::mT(Tensor self)", [](const Call& call) { return transposeView(call[0].tensor(), -2, -1); });
  add("aten::numpy_T(Tensor self)", reverseDims);
  add("aten::expand(Tensor self, int[] size, bool implicit=False)",
      [](const Call& call) { return expandTo(call[0].tensor(), call[1].integers()); });
  add("aten::expand_as(Tensor self, Tensor other)",
      [](const Call& call) { return expandTo(call[0].tensor(), call[1].tensor().shape()); });
  add("aten::unsqueeze(Tensor self, int dim)",
      [](const Call& call) { return unsqueezeView(call[0].tensor(), call[1].integer()); });
  add("aten::squeeze(Tensor self, int[]? dim=None)", [](const Call& call) {
    const StageRef self = call[0].tensor();
    return squeezeDims(self,
                       call[1].isNone() ? everyDim(self) : distinctDims(call[1].integers(), self.rank()));
  });
  registrar.alias("aten::detach", "aten::alias");
  registrar.alias("aten::lift_fresh", "aten::alias");
  registrar.alias("aten::_unsafe_view", "aten::view");
  registrar.alias("aten::moveaxis", "aten::movedim");
  registrar.alias("aten::swapaxes", "aten::transpose");
  registrar.alias("aten::swapdims", "aten::transpose");
  registrar.alias("aten::broadcast_to", "aten::expand");
}

}  // namespace frit
