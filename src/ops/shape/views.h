// The views that other ops are built from.
#pragma once

#include "lower/aliasing.h"
#include "lower/values/operand.h"

namespace frit {

/// The positions start, start + step and so on, `count` in all.
struct Slice {
  int64_t start = 0;
  int64_t count = 0;
  int64_t step = 1;
};

/// Python's [start:end:step] on `size` elements. A bound may be None, negative, or past the end.
Slice resolveSlice(int64_t size, const Operand& start, const Operand& end, int64_t step);
/// Like wrapDim, for the ops that refuse a tensor of rank 0.
int64_t existingDim(const StageRef& tensor, int64_t dim);
/// Wraps each dimension, and fails if one is given twice.
Shape distinctDims(Shape dims, int64_t rank);

/// `shape` has as many elements as `source`.
StageRef reshapeView(const StageRef& source, Shape shape);
StageRef transposeView(const StageRef& source, int64_t first, int64_t second);
StageRef unsqueezeView(const StageRef& source, int64_t dim);
StageRef sliceView(const StageRef& source, int64_t dim, const Operand& start, const Operand& end,
                   int64_t step);
StageRef selectView(const StageRef& source, int64_t dim, int64_t index);
StageRef diagonalView(const StageRef& source, int64_t offset, int64_t first, int64_t second);
/// The tensor that these strides, and an offset that may be None, make of a storage.
StageRef stridedView(const Aliases::Storage& storage, const Shape& sizes, const Shape& strides,
                     const Operand& offset);

}  // namespace frit
