// Reads and writes at positions that a tensor gives. In ONNX a negative one counts from the end.
#include "ops/shape/indexing.h"

#include "ops/onnx_nodes/array.h"

namespace frit::onnx_nodes {
namespace {

Expr fromStart(const Expr& position, int64_t extent) {
  const Expr wide = cast(position, DType::Int64);
  return select(wide < 0, wide + integerParameter(extent), wide);
}

Array allFromStart(const Array& positions, int64_t extent) {
  if (!isInteger(positions.dtype())) fail("indices must be integers, not {}", name(positions.dtype()));
  return positions.with(
      mapElements(positions, [&](const Expr& position) { return fromStart(position, extent); }));
}

Array gather(const Array& x, const Array& positions, int64_t dim) {
  const int64_t axis = x.axis(dim);
  if (positions.rank() == 0 && isInteger(positions.dtype())) {
    if (const auto known = knownElements(positions)) return x("select", axis, known->front().integer());
  }
  Operand::List indices(axis);
  indices.emplace_back(positions);
  return x("index", indices);
}

Array gatherElements(const Array& x, const Array& positions, int64_t axis) {
  return x("gather", axis, allFromStart(positions, x.size(x.axis(axis))));
}

Array gatherTuples(const Array& x, const Array& tuples, int64_t batches) {
  tuples.requireRank(1, kMaxRank);
  const int64_t length = tuples.size(-1);
  const int64_t leading = tuples.rank() - 1;
  if (batches < 0 || batches > leading || batches + length > x.rank() ||
      !std::equal(x.shape().begin(), x.shape().begin() + batches, tuples.shape().begin())) {
    fail("indices {} with {} batch dimensions do not suit {}", str(tuples.shape()), batches, str(x.shape()));
  }
  const Shape shape =
      append(dropLast(tuples.shape(), 1), {x.shape().begin() + batches + length, x.shape().end()});
  return x.make(shape, [&](const Indices& at) {
    const Indices tuple(at.begin(), at.begin() + leading);
    Indices source(at.begin(), at.begin() + batches);
    for (int64_t k = 0; k < length; ++k) {
      const int64_t extent = x.size(batches + k);
      source.push_back(
          checkedIndex(fromStart(tuples.load(append(tuple, {k})), extent), extent, tuples.numel()));
    }
    return x.load(append(source, {at.begin() + leading, at.end()}));
  });
}

Array scatterElements(const Array& x, const Array& positions, const Array& updates, int64_t axis,
                      const std::string& reduction) {
  const size_t kind = choose("reduction", reduction, {"none", "add", "mul", "max", "min", "mean"});
  const Array indices = allFromStart(positions, x.size(x.axis(axis)));
  if (kind < 2) return x(kind == 0 ? "scatter" : "scatter_add", axis, indices, updates);
  return x("scatter_reduce", axis, indices, updates, std::array{"prod", "amax", "amin", "mean"}.at(kind - 2));
}

Array scatterTuples(const Array& x, const Array& tuples, const Array& updates, const std::string& reduction) {
  tuples.requireRank(1, kMaxRank);
  const int64_t length = tuples.size(-1);
  const Shape leading = dropLast(tuples.shape(), 1);
  const Shape rest(x.shape().begin() + std::min(length, x.rank()), x.shape().end());
  if (length > x.rank() || updates.shape() != append(leading, rest)) {
    fail("indices {} and updates {} do not suit {}", str(tuples.shape()), str(updates.shape()),
         str(x.shape()));
  }
  if (updates.numel() == 0) return x;
  if (length > 0 && (reduction == "none" || reduction == "add")) {
    return x("index_put", x.apply("unbind", {tuples, -1}), updates, reduction == "add");
  }
  // The others reduce along one axis, so the indexed ones are joined.
  const Array rows = x.make(leading, [&](const Indices& at) {
    Expr row = cast(0, DType::Int64);
    for (int64_t k = 0; k < length; ++k) {
      const Expr position = fromStart(tuples.load(append(at, {k})), x.size(k));
      const Expr extent = integerParameter(x.size(k));
      row = row * extent + check(position, (position >= 0) & (position < extent), "index out of range");
    }
    return row;
  });
  const Array flat = updates.reshape({numel(leading), numel(rest)});
  const Array indices = rows.reshape({-1, 1})("expand", flat.shape());
  return scatterElements(x.reshape({-1, numel(rest)}), indices, flat, 0, reduction).reshape(x.shape());
}

Array scatterIntoCache(const Array& cache, const Array& update, const MaybeArray& starts, int64_t dim,
                       const std::string& mode) {
  const int64_t axis = cache.axis(dim);
  const bool circular = choose("mode", mode, {"linear", "circular"}) == 1;
  update.requireRank(cache.rank());
  if (starts) starts.requireRank(1);
  if (axis == 0 || (starts && starts.size(0) != update.size(0)))
    fail("the first axis must be the batch, with a write index for each");
  const Array positions = cache.make(update.shape(), [&](const Indices& at) {
    const Expr position = indexValue(at[axis]) + (starts ? cast(starts.load({at[0]}), DType::Int64) : 0);
    return circular ? apply(Op::Rem, position, integerParameter(cache.size(axis))) : position;
  });
  return cache("scatter", axis, positions, update);
}

Array oneHot(const Array& classes, int64_t depth, const Array& values, int64_t dim) {
  const int64_t axis = wrapDim(dim, classes.rank() + 1);
  const Array pair = values.reshape({2});
  Shape shape = classes.shape();
  shape.insert(shape.begin() + axis, depth);
  return classes.make(shape, [&](Indices at) {
    const Expr position = indexValue(at[axis]);
    at.erase(at.begin() + axis);
    return select(equal(fromStart(classes.load(at), depth), position), pair.load({1}), pair.load({0}));
  });
}

Array reverseSequences(const Array& x, const Array& lengths, int64_t batchDim, int64_t timeDim) {
  const int64_t batch = x.axis(batchDim);
  const int64_t time = x.axis(timeDim);
  const Array each = lengths.reshape({x.size(batch)}).to(DType::Int64);
  return x.make(x.shape(), [&](Indices at) {
    const Expr length = each.load({at[batch]});
    const Expr step = indexValue(at[time]);
    at[time] = checkedIndex(select(step < length, length - 1 - step, step), x.size(time), x.numel());
    return x.load(std::move(at));
  });
}

}  // namespace

void defineIndexing(Registrar& registrar) {
  define(registrar, "Gather", gather);
  define(registrar, "GatherElements", gatherElements);
  define(registrar, "GatherND", gatherTuples);
  define(registrar, "OneHot", oneHot);
  define(registrar, "ReverseSequence", reverseSequences);
  define(registrar, "ScatterElements", scatterElements);
  define(registrar, "ScatterND", scatterTuples);
  define(registrar, "TensorScatter", scatterIntoCache);
}

}  // namespace frit::onnx_nodes
