// Views that pick some of a tensor's elements.
#include <algorithm>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "ops/families.h"
#include "ops/shape/views.h"

namespace frit {
namespace {

/// Each piece is a stage, so their number must stay in proportion to what a graph could use.
constexpr int64_t kMaxPieces = int64_t{1} << 20;

StageRef takeSlice(const StageRef& source, int64_t dim, const Slice& slice) {
  return remap(source, withSize(source.shape(), dim, slice.count), [&](Indices position) {
    position[dim] = position[dim] * slice.step + slice.start;
    return position;
  });
}

Operand narrowDim(const Call& call) {
  const StageRef self = call[0].tensor();
  const int64_t dim = existingDim(self, call[1].integer());
  const int64_t size = self.size(dim);
  const int64_t given = call.op("aten::item", {call[2]}).integer();
  const int64_t start = given < 0 ? given + size : given;
  const int64_t length = call[3].integer();
  if (start < 0 || length < 0 || length > size - start) {
    fail("cannot take {} elements from position {} of a dimension of size {}", length, given, size);
  }
  return takeSlice(self, dim, {start, length});
}

Operand unfoldDim(const Call& call) {
  const StageRef self = call[0].tensor();
  const int64_t dim = wrapDim(call[1].integer(), self.rank());
  const int64_t size = self.rank() == 0 ? 1 : self.size(dim);
  const int64_t window = call[2].integer();
  if (window < 0 || window > size) fail("a window of {} does not fit a dimension of size {}", window, size);
  if (call[3].integer() <= 0) fail("the step must be positive, got {}", call[3].integer());
  if (self.rank() == 0) return remap(self, {window}, [](const Indices&) { return Indices(); });
  const int64_t step = std::min(call[3].integer(), size + 1);
  const Shape shape = append(withSize(self.shape(), dim, (size - window) / step + 1), {window});
  return remap(self, shape, [&](Indices position) {
    position[dim] = position[dim] * step + position.back();
    position.pop_back();
    return position;
  });
}

void checkPieceCount(int64_t count) {
  if (count > kMaxPieces) fail("{} pieces are more than the limit of {}", count, kMaxPieces);
}

Operand splitBySizes(const StageRef& source, int64_t dim, const Shape& sizes) {
  const auto refuse = [&] {
    fail("cannot split a dimension of size {} into {}", source.size(dim), str(sizes));
  };
  Operand::List pieces;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > source.size(dim) - start) refuse();
    pieces.emplace_back(takeSlice(source, dim, {start, size}));
    start += size;
  }
  if (start != source.size(dim)) refuse();
  return pieces;
}

Operand splitEvenly(const StageRef& source, int64_t dim, int64_t each) {
  const int64_t size = source.size(dim);
  if (each < 0 || (each == 0 && size != 0))
    fail("cannot split a dimension of size {} into pieces of {}", size, each);
  const int64_t count = size == 0 ? 1 : ceilDivide(size, each);
  checkPieceCount(count);
  Shape sizes(count, each);
  sizes.back() = size - each * (count - 1);
  return splitBySizes(source, dim, sizes);
}

Operand splitDim(const Call& call) {
  const StageRef self = call[0].tensor();
  const int64_t dim = existingDim(self, call[2].integer());
  return call[1].isList() ? splitBySizes(self, dim, call[1].integers())
                          : splitEvenly(self, dim, call[1].integer());
}

Operand chunkDim(const Call& call) {
  const StageRef self = call[0].tensor();
  const int64_t dim = existingDim(self, call[2].integer());
  const int64_t chunks = call[1].integer();
  if (chunks <= 0) fail("the number of chunks must be positive, got {}", chunks);
  if (self.size(dim) != 0) return splitEvenly(self, dim, ceilDivide(self.size(dim), chunks));
  checkPieceCount(chunks);
  return splitBySizes(self, dim, Shape(chunks, 0));
}

Operand unbindDim(const Call& call) {
  const StageRef self = call[0].tensor();
  const int64_t dim = existingDim(self, call[1].integer());
  checkPieceCount(self.size(dim));
  Operand::List pieces;
  for (int64_t index = 0; index < self.size(dim); ++index) pieces.emplace_back(selectView(self, dim, index));
  return pieces;
}

/// The position of the element at `offset`, which must be provably one of the storage's own.
Indices positionInStorage(const Aliases::Storage& storage, Index offset) {
  const Shape& sizes = storage.elements.shape();
  Shape order = countFrom(0, std::ssize(sizes));
  std::ranges::sort(order, [&](int64_t a, int64_t b) { return storage.strides[a] > storage.strides[b]; });
  Indices position(sizes.size());
  bool inside = storage.elements.numel() != 0 && offset.range().low >= 0;
  for (const int64_t dim : order) {
    const int64_t stride = storage.strides[dim];
    if (sizes[dim] == 1 || stride == 0) continue;
    if (stride < 0) fail("cannot address a tensor that has negative strides");
    position[dim] = offset / stride;
    offset = offset % stride;
    inside = inside && position[dim].range().high < sizes[dim];
  }
  if (!inside || offset.range().high != 0) {
    fail("the view may reach outside its tensor, of shape {} and strides {}", str(sizes),
         str(storage.strides));
  }
  return position;
}

}  // namespace

Slice resolveSlice(int64_t size, const Operand& start, const Operand& end, int64_t step) {
  if (step <= 0) fail("the step must be positive, got {}", step);
  const auto resolve = [&](const Operand& bound, int64_t otherwise) {
    const int64_t given = bound.isNone() ? otherwise : bound.integer();
    return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
  };
  const int64_t first = resolve(start, 0);
  const int64_t length = std::max<int64_t>(resolve(end, size) - first, 0);
  return {first, ceilDivide(length, step), std::min(step, size + 1)};
}

StageRef sliceView(const StageRef& source, int64_t dim, const Operand& start, const Operand& end,
                   int64_t step) {
  dim = existingDim(source, dim);
  return takeSlice(source, dim, resolveSlice(source.size(dim), start, end, step));
}

StageRef selectView(const StageRef& source, int64_t dim, int64_t index) {
  dim = existingDim(source, dim);
  const int64_t size = source.size(dim);
  if (index < -size || index >= size)
    fail("index {} is out of range for dimension {} of {}", index, dim, str(source.shape()));
  Shape shape = source.shape();
  shape.erase(shape.begin() + dim);
  return remap(source, std::move(shape), [&](Indices position) {
    position.insert(position.begin() + dim, index < 0 ? index + size : index);
    return position;
  });
}

StageRef diagonalView(const StageRef& source, int64_t offset, int64_t first, int64_t second) {
  const Shape dims = distinctDims({first, second}, source.rank());
  offset = std::clamp(offset, -source.size(dims[0]), source.size(dims[1]));
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  Shape shape;
  for (int64_t dim = 0; dim < source.rank(); ++dim) {
    if (dim != dims[0] && dim != dims[1]) shape.push_back(source.size(dim));
  }
  shape.push_back(std::min(source.size(dims[0]) - row, source.size(dims[1]) - column));
  return remap(source, std::move(shape), [&](const Indices& position) {
    Indices original(source.rank());
    auto next = position.begin();
    for (int64_t dim = 0; dim < source.rank(); ++dim) {
      if (dim != dims[0] && dim != dims[1]) original[dim] = *next++;
    }
    original[dims[0]] = position.back() + row;
    original[dims[1]] = position.back() + column;
    return original;
  });
}

StageRef stridedView(const Aliases::Storage& storage, const Shape& sizes, const Shape& strides,
                     const Operand& offset) {
  const int64_t start = offset.isNone() ? storage.offset : offset.integer();
  bool valid = sizes.size() == strides.size() && start >= 0 && start <= kMaxElements;
  for (size_t dim = 0; valid && dim < sizes.size(); ++dim) {
    valid = strides[dim] >= 0 && (sizes[dim] <= 1 || strides[dim] <= kMaxElements / sizes[dim]);
  }
  if (!valid) fail("sizes {} cannot have strides {} and offset {}", str(sizes), str(strides), start);
  return remap(storage.elements, sizes, [&](const Indices& position) {
    if (numel(sizes) == 0) return Indices(storage.elements.rank());
    return positionInStorage(storage, linearize(position, strides) + start);
  });
}

void registerSlices(Registrar& registrar) {
  const auto add = registrar.adder(OpClass::View);
  add("aten::slice(Tensor self, int dim=0, int? start=None, int? end=None, int step=1)",
      [](const Call& call) {
        return sliceView(call[0].tensor(), call[1].integer(), call[2], call[3], call[4].integer());
      });
  add("aten::select(Tensor self, int dim, int index)",
      [](const Call& call) { return selectView(call[0].tensor(), call[1].integer(), call[2].integer()); });
  add("aten::narrow(Tensor self, int dim, Tensor start, int length)", narrowDim);
  add("aten::diagonal(Tensor self, int offset=0, int dim1=0, int dim2=1)", [](const Call& call) {
    return diagonalView(call[0].tensor(), call[1].integer(), call[2].integer(), call[3].integer());
  });
  add("aten::unfold(Tensor self, int dimension, int size, int step)", unfoldDim);
  add("aten::as_strided(Tensor self, int[] size, int[] stride, int? storage_offset=None)",
      [](const Call& call) {
        const Aliases::Storage storage = call.lowering().aliases().storage(call[0].tensor());
        return stridedView(storage, call[1].integers(), call[2].integers(), call[3]);
      });
  add("aten::split(Tensor self, int[] split_size, int dim=0)", splitDim);
  add("aten::chunk(Tensor self, int chunks, int dim=0)", chunkDim);
  add("aten::unbind(Tensor self, int dim=0)", unbindDim);
  registrar.alias("aten::split_with_sizes", "aten::split");
  registrar.alias("aten::unsafe_split", "aten::split");
  registrar.alias("aten::unsafe_split_with_sizes", "aten::split");
  registrar.alias("aten::unsafe_chunk", "aten::chunk");
}

}  // namespace frit
