// What the ops that move elements without computing on them have in common.
#pragma once

#include "lower/values/operand.h"

namespace frit {

/// The dtype whose code is given, or `otherwise` for None.
inline DType dtypeOr(const Operand& code, DType otherwise) {
  return code.isNone() ? otherwise : code.dtype();
}
/// `position` moved by `amount` along one dimension.
Indices shifted(Indices position, int64_t dim, int64_t amount);
/// `elements` with the quantization of `like`, if that has one.
StageRef quantizedLike(const StageRef& like, const StageRef& elements);
/// A tensor whose element at each position is that of `source` at map(position).
StageRef remap(const StageRef& source, Shape shape, const std::function<Indices(Indices)>& map);
/// A new stage with the same elements.
StageRef copyOf(const StageRef& source);
/// Fails unless `tensor` broadcasts to `shape`.
void requireBroadcast(const StageRef& tensor, const Shape& shape);
/// `source` broadcast to `shape` and converted to `dtype`, in a new stage.
StageRef broadcastAs(const StageRef& source, const Shape& shape, DType dtype);
/// `pieces` side by side along `dim`, as one expression in which each element tries every piece.
StageRef joinByLoads(const std::vector<StageRef>& pieces, const Shape& shape, int64_t dim, DType dtype);
/// A number, or a tensor of rank 0, as an element to fill with. Fails if a number does not fit the dtype.
Expr fillValue(const Operand& value, DType dtype);

/// A tensor that a view reads, and the position in it, in the view's variables.
struct ViewSource {
  StageRef stage;
  Indices position;
};
/// Follows a chain of plain loads to the first stage that `stop` accepts. Gives a null stage if there is
/// none.
ViewSource traceView(const StageRef& view, const std::function<bool(const StageRef&)>& stop);

}  // namespace frit
