// Ops that copy elements to other positions. Padding is in padding.cpp.
#include <algorithm>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "lower/values/strides.h"
#include "ops/families.h"
#include "ops/shape/views.h"

namespace frit {
namespace {

/// Up to this many pieces are one expression, which fuses. Each element tries every piece, so more are stored
/// one by one.
constexpr size_t kMaxFusedPieces = 8;
/// Kernels unroll equal pieces, and then try none. With so many elements, fewer unequal ones are worth
/// fusing.
constexpr int64_t kMinRaggedSize = 1 << 14;
constexpr size_t kMaxRaggedPieces = 4;

DType joinedDType(const std::vector<StageRef>& pieces) {
  DType dtype = pieces[0].dtype();
  for (const StageRef& piece : pieces) {
    if (!isQuantized(dtype) && !isQuantized(piece.dtype())) {
      dtype = promoteTypes(dtype, piece.dtype());
    } else if (piece.dtype() != dtype || piece->quantization != pieces[0]->quantization) {
      fail("the pieces are quantized differently: use quantized::cat");
    }
  }
  return dtype;
}

Shape joinedShape(const std::vector<StageRef>& pieces, int64_t dim) {
  Shape shape = pieces[0].shape();
  int64_t total = 0;
  for (const StageRef& piece : pieces) {
    if (piece.shape().size() == shape.size()) shape[dim] = piece.size(dim);
    if (piece.shape() != shape) {
      fail("cannot join {} and {} along dimension {}", str(pieces[0].shape()), str(piece.shape()), dim);
    }
    total = std::min(total + piece.size(dim), kMaxElements + 1);
  }
  shape[dim] = total;
  return shape;
}

StageRef joinByUpdates(const std::vector<StageRef>& pieces, const Shape& shape, int64_t dim, DType dtype) {
  StageRef result = uninitialized(shape, storageType(dtype));
  int64_t start = 0;
  for (const StageRef& piece : pieces) {
    result = update(
        result, piece.shape(), [&](const Indices& position) { return shifted(position, dim, start); },
        [&](const Indices& position) { return piece.load(position); });
    start += piece.size(dim);
  }
  return result;
}

Operand joinPieces(const Call& call, std::vector<StageRef> pieces) {
  if (pieces.empty()) fail("expected at least one tensor");
  const StageRef first = pieces[0];
  const DType dtype = joinedDType(pieces);
  // For old code's sake, PyTorch lets a tensor of shape [0] be joined with any other.
  std::erase_if(pieces, [](const StageRef& piece) { return piece.rank() == 1 && piece.size(0) == 0; });
  if (pieces.empty()) return broadcastAs(first, {0}, dtype);
  const int64_t dim = existingDim(pieces[0], call[1].integer());
  const Shape shape = joinedShape(pieces, dim);

  Aliases& aliases = call.lowering().aliases();
  const auto formatOf = [&](const StageRef& piece) {
    return suggestedFormat(piece.shape(), aliases.strides(piece));
  };
  const MemoryFormat format = formatOf(pieces[0]);
  const bool shared =
      std::ranges::all_of(pieces, [&](const StageRef& piece) { return formatOf(piece) == format; });
  std::erase_if(pieces, [](const StageRef& piece) { return piece.numel() == 0; });
  const bool isRagged =
      numel(shape) >= kMinRaggedSize && std::ranges::any_of(pieces, [&](const StageRef& piece) {
        return piece.size(dim) != pieces[0].size(dim);
      });
  const auto join =
      pieces.size() > (isRagged ? kMaxRaggedPieces : kMaxFusedPieces) ? joinByUpdates : joinByLoads;
  return aliases.allocate(quantizedLike(first, join(pieces, shape, dim, dtype)),
                          formatStrides(shape, shared ? format : MemoryFormat::Contiguous));
}

Operand concatenate(const Call& call) {
  std::vector<StageRef> pieces;
  for (const Operand& item : call[0].list()) pieces.push_back(item.tensor());
  return joinPieces(call, std::move(pieces));
}

Operand stackPieces(const Call& call) {
  std::vector<StageRef> pieces;
  for (const Operand& item : call[0].list()) {
    const StageRef piece = item.tensor();
    const StageRef first = call[0].list()[0].tensor();
    if (piece.shape() != first.shape())
      fail("cannot stack {} with {}", str(first.shape()), str(piece.shape()));
    pieces.push_back(unsqueezeView(piece, call[1].integer()));
  }
  return joinPieces(call, std::move(pieces));
}

StageRef repeatTensor(const StageRef& source, const Shape& repeats) {
  const int64_t added = std::ssize(repeats) - source.rank();
  if (added < 0) fail("{} has too few repeats for shape {}", str(repeats), str(source.shape()));
  Shape shape = repeats;
  numel(repeats);
  for (int64_t dim = 0; dim < source.rank(); ++dim)
    shape[added + dim] = numel({repeats[added + dim], source.size(dim)});
  return remap(source, std::move(shape), [&](Indices position) {
    position.erase(position.begin(), position.begin() + added);
    for (int64_t dim = 0; dim < source.rank(); ++dim)
      position[dim] = position[dim] % std::max<int64_t>(source.size(dim), 1);
    return position;
  });
}

Operand tileTensor(const Call& call) {
  const StageRef self = call[0].tensor();
  Shape repeats = call[1].integers();
  if (std::ssize(repeats) < self.rank())
    repeats.insert(repeats.begin(), self.rank() - std::ssize(repeats), 1);
  return repeatTensor(self, repeats);
}

Operand flipDims(const Call& call) {
  const StageRef self = call[0].tensor();
  const Shape dims = distinctDims(call[1].integers(), self.rank());
  const StageRef flipped = remap(self, self.shape(), [&](Indices position) {
    for (const int64_t dim : dims) {
      if (self.rank() > 0) position[dim] = Index(self.size(dim) - 1) - position[dim];
    }
    return position;
  });
  return call.lowering().aliases().allocateLike(flipped, self);
}

StageRef rollDim(const StageRef& source, int64_t dim, int64_t shift) {
  const int64_t size = source.size(dim);
  shift = (shift % size + size) % size;
  return compute(source.shape(), [&](const Indices& position) {
    const Expr wrapped = source.loadOr(shifted(position, dim, size - shift), 0);
    return source.loadOr(shifted(position, dim, -shift), wrapped);
  });
}

Operand rollDims(const Call& call) {
  const StageRef self = call[0].tensor();
  const Shape shifts = call[1].integers();
  const Shape dims = call[2].integers();
  if (shifts.size() != std::max<size_t>(dims.size(), 1)) {
    fail("expected a shift for each of the dimensions {}, got {}", str(dims), str(shifts));
  }
  if (self.numel() == 0) return copyOf(self);
  if (dims.empty()) {
    return quantizedLike(self,
                         reshapeView(rollDim(reshapeView(self, {self.numel()}), 0, shifts[0]), self.shape()));
  }
  StageRef rolled = self;
  for (size_t k = 0; k < dims.size(); ++k) rolled = rollDim(rolled, existingDim(self, dims[k]), shifts[k]);
  return quantizedLike(self, rolled);
}

/// A copy of `base` with `source` in place of the elements that `view`, a view of `base`, shows.
StageRef scatterThrough(const StageRef& base, const StageRef& view, const StageRef& source) {
  if (source.shape() != view.shape())
    fail("expected a source of shape {}, got {}", str(view.shape()), str(source.shape()));
  if (view.numel() == 0) return copyOf(base);
  const Indices target =
      traceView(view, [&](const StageRef& stage) { return stage.stage() == base.stage(); }).position;
  return update(
      base, view.shape(), [&](const Indices&) { return Indices(target); },
      [&](const Indices& position) { return source.load(position); });
}

/// An op whose operands are a tensor, a source, and then those of a view.
Lower scatterOp(StageRef (*view)(const StageRef& self, const Call& call)) {
  return [view](const Call& call) {
    const StageRef self = call[0].tensor();
    return call.lowering().aliases().allocateLike(scatterThrough(self, view(self, call), call[1].tensor()),
                                                  self);
  };
}

Operand scatterStrided(const Call& call) {
  const StageRef self = call[0].tensor();
  Aliases& aliases = call.lowering().aliases();
  Aliases::Storage storage = aliases.storage(self);
  const StageRef view = stridedView(storage, call[2].integers(), call[3].integers(), call[4]);
  if (mayOverlap(view.shape(), call[3].integers())) fail("cannot write to a view whose elements may overlap");
  storage.elements = scatterThrough(storage.elements, view, call[1].tensor());
  return aliases.allocateLike(stridedView(storage, self.shape(), aliases.strides(self), {}), self);
}

/// Without a dimension, the tensor is flattened first.
Operand repeatEach(const Call& call) {
  const int64_t repeats = call[1].integer();
  if (repeats < 0) fail("repeats must not be negative, but is {}", repeats);
  const StageRef self =
      call[2].isNone() ? reshapeView(call[0].tensor(), {call[0].tensor().numel()}) : call[0].tensor();
  const int64_t dim = call[2].isNone() ? 0 : existingDim(self, call[2].integer());
  const Shape shape = withSize(self.shape(), dim, numel({self.size(dim), repeats}));
  if (!call[3].isNone() && call[3].integer() != shape[dim])
    fail("output_size is {}, not {}", call[3].integer(), shape[dim]);
  return remap(self, shape, [&](Indices position) {
    position[dim] = position[dim] / std::max<int64_t>(repeats, 1);
    return position;
  });
}

}  // namespace

void registerRearranging(Registrar& registrar) {
  const auto add = registrar.adder(OpClass::Rearranging);
  add("aten::cat(Tensor[] tensors, int dim=0)", concatenate);
  add("aten::stack(Tensor[] tensors, int dim=0)", stackPieces);
  add("aten::repeat(Tensor self, int[] repeats)",
      [](const Call& call) { return repeatTensor(call[0].tensor(), call[1].integers()); });
  add("aten::repeat_interleave(Tensor self, int repeats, int? dim, int? output_size=None)", repeatEach);
  add("aten::tile(Tensor self, int[] dims)", tileTensor);
  add("aten::flip(Tensor self, int[] dims)", flipDims);
  add("aten::roll(Tensor self, int[] shifts, int[] dims=[])", rollDims);
  add("aten::slice_scatter(Tensor self, Tensor src, int dim=0, int? start=None, int? end=None, int step=1)",
      scatterOp([](const StageRef& self, const Call& call) {
        return sliceView(self, call[2].integer(), call[3], call[4], call[5].integer());
      }));
  add("aten::select_scatter(Tensor self, Tensor src, int dim, int index)",
      scatterOp([](const StageRef& self, const Call& call) {
        return selectView(self, call[2].integer(), call[3].integer());
      }));
  add("aten::diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1)",
      scatterOp([](const StageRef& self, const Call& call) {
        return diagonalView(self, call[2].integer(), call[3].integer(), call[4].integer());
      }));
  add("aten::as_strided_scatter(Tensor self, Tensor src, int[] size, int[] stride, int? storage_offset=None)",
      scatterStrided);
  registrar.alias("aten::concat", "aten::cat");
  registrar.alias("aten::concatenate", "aten::cat");
}

}  // namespace frit
