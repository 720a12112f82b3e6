// Stages: whole tensors, each defined by an expression over the elements of earlier ones.
#pragma once

#include <frit/tensor.h>

#include <functional>
#include <memory>
#include <optional>

#include "base/hash.h"
#include "expr/expr.h"
#include "expr/routine.h"

namespace frit {

/// Reductions of at most this many elements are written out, and axes this short may be unrolled.
constexpr int64_t kTinyExtent = 4;

struct Stage {
  enum class Kind : uint8_t {
    Input,     ///< An argument of the call.
    Constant,  ///< `tensor`.
    Compute,   ///< Element i is body(i).
    Reduce,    ///< Element i combines body(i, r) for every r, in any order.
    Fold,      ///< Element i starts as initial(i), and becomes body(i, r) for each r in turn.
    Scan,      ///< Like a Fold along dimension `axis`, keeping every step, converted to `dtype`.
    Update,    ///< `base`, but with body(d) at target(d) for each d of the domain in turn.
    Routine,   ///< What `routine` makes of `operands`. It has no body.
  };

  Kind kind = Kind::Compute;
  DType dtype = DType::Float32;
  Quantization quantization;
  Shape shape;
  /// The extents of the variables in `body`: the shape, and for a Reduce or Fold then the reduced extents.
  /// An Update's domain is unrelated to its shape.
  Shape domain;
  Expr body;  ///< Its dtype is storageType(dtype).

  int argument = -1;  ///< Input: its position in the call.
  Shape strides;      ///< Input and Constant: as in memory. Otherwise a preferred layout, or empty.
  std::optional<Tensor> tensor;       ///< Constant.
  bool window = false;                ///< Compute: see asWindow.
  Op combine = Op::Add;               ///< Reduce, and an Update that accumulates.
  bool contraction = false;           ///< Reduce: a sum of products of two loads, which a GEMM can compute.
  Expr initial;                       ///< Fold and Scan. In `body`, a Carry node is the value so far.
  int axis = 0;                       ///< Scan. For a Routine, the rank of its batch.
  std::shared_ptr<const Stage> base;  ///< Update. If null, elements are unspecified until they are written.
  Indices target;                     ///< Update. Only indices that depend on data may repeat a position.
  bool accumulate = false;            ///< Update: combine with the element instead of replacing it.
  Routine routine = Routine::Order;
  std::vector<Expr> operands;  ///< Routine: a load of each, in the variables of its own shape.
  Shape settings;              ///< Routine.

  // Set by Program::add.
  mutable int id = -1;      ///< The position in Program::stages of this stage, or of an equal one.
  mutable int origin = -1;  ///< The position in Program::origins of the op that made it.
  mutable Digest digest;    ///< Of its definition and all that it reads.

  /// Its elements, once they have been worked out while planning: see lower/values/known.h.
  mutable std::optional<Tensor> known;
};

/// A handle on a stage: the tensor type that ops are lowered with. A default StageRef is null.
class StageRef {
 public:
  StageRef() = default;
  explicit StageRef(Stage stage) : stage_(std::make_shared<const Stage>(std::move(stage))) {}
  explicit StageRef(std::shared_ptr<const Stage> stage) : stage_(std::move(stage)) {}

  const Shape& shape() const { return stage_->shape; }
  int64_t rank() const { return static_cast<int64_t>(shape().size()); }
  /// A negative `dim` counts from the end.
  int64_t size(int64_t dim) const { return shape().at(dim < 0 ? dim + rank() : dim); }
  int64_t numel() const { return frit::numel(shape()); }
  DType dtype() const { return stage_->dtype; }

  /// The element at `indices`, which must lie inside the shape.
  Expr load(Indices indices) const;
  /// The element at `indices`, or `outside` where they leave the shape. This is how to pad and concatenate.
  Expr loadOr(Indices indices, const Expr& outside) const;
  /// The element that broadcasting pairs with position `indices` of a larger tensor.
  Expr loadBroadcast(const Indices& indices) const;

  const Stage* operator->() const { return stage_.get(); }
  const Stage& operator*() const { return *stage_; }
  const std::shared_ptr<const Stage>& stage() const { return stage_; }
  explicit operator bool() const { return stage_ != nullptr; }

 private:
  std::shared_ptr<const Stage> stage_;
};

// A body is called with the variables of its own stage, and its result must use no others. It is not
// called for a reduction of nothing. Over an empty shape it is called, but its result is never evaluated.
using ComputeBody = std::function<Expr(const Indices& position)>;
using ReduceBody = std::function<Expr(const Indices& position, const Indices& reduced)>;

StageRef inputStage(int argument, DType dtype, Shape shape, Shape strides, Quantization quantization = {});
StageRef constantStage(const Tensor& tensor);
StageRef compute(Shape shape, const ComputeBody& body);
/// Marks a Compute stage that reads its source at many neighbouring positions. That is fast only in loops
/// along the source's lines, so it never shares a kernel with a reduction, which would choose other loops.
StageRef asWindow(const StageRef& source);
/// `combine` is Add, Mul, Min, Max, And or Or, and `dtype`, the body's, is a compute type. With at most
/// `unrollLimit` terms the result is a Compute stage that combines them in order.
StageRef reduce(Shape shape, const Shape& extents, Op combine, DType dtype, const ReduceBody& body,
                int64_t unrollLimit = kTinyExtent);
/// A sum of `left * right`, tagged as a contraction. Each factor is a load, or a loadOr with 0 outside,
/// and is cast to `dtype`.
StageRef contract(Shape shape, const Shape& extents, DType dtype, const ReduceBody& left,
                  const ReduceBody& right);
/// `step` takes the value so far, and has the dtype of `initial`, a compute type.
StageRef fold(Shape shape, const Shape& extents, const ComputeBody& initial,
              const std::function<Expr(const Expr& carry, const Indices&, const Indices&)>& step);
StageRef scan(Shape shape, int axis, DType dtype, const Expr& initial,
              const std::function<Expr(const Expr& carry, const Indices& position)>& step);
/// Writes value(d) at target(d) in a new version of `base`. It runs in place if nothing needs the old one.
StageRef update(const StageRef& base, Shape domain, const std::function<Indices(const Indices&)>& target,
                const ComputeBody& value, bool accumulate = false, Op combine = Op::Add);
/// The operands and the result start with the same `batchRank` dimensions, along which the routine repeats,
/// and have at most two more.
StageRef routine(Routine which, const std::vector<StageRef>& operands, Shape settings, Shape shape,
                 DType dtype, int64_t batchRank = 0);
/// A tensor of unspecified elements, to be the base of updates that write them all.
StageRef uninitialized(Shape shape, DType dtype);
/// The same integers, as a tensor of a quantized dtype, or of a plain one again.
StageRef reinterpret(const StageRef& source, DType dtype, Quantization quantization = {});

/// The nodes of a stage's body, initial value, target and operands, each after its own operands.
std::vector<const Node*> nodesOf(const Stage& stage);
/// The ids of the stages that it reads, once for each load.
std::vector<int> sourceIds(const Stage& stage);

}  // namespace frit
