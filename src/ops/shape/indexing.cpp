// Reads and writes at positions that a tensor gives.
#include "ops/shape/indexing.h"

#include <algorithm>

#include "base/error.h"
#include "lower/values/movement.h"
#include "lower/values/promotion.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/programs/selecting.h"

namespace frit {

Index checkedIndex(const Expr& position, int64_t extent, int64_t uses) {
  if (extent == 0) {
    if (uses > 0) fail("index out of range: the dimension is empty");
    return 0;
  }
  const Expr wide = cast(position, DType::Int64);
  return dataIndex(check(wide, (wide >= 0) & (wide < integerParameter(extent)), "index out of range"),
                   extent);
}

StageRef indexTensor(const Operand& operand) {
  StageRef indices = operand.tensor();
  const bool integral = indices.dtype() == DType::Int64 || indices.dtype() == DType::Int32;
  if (!integral) fail("indices must be int64 or int32, not {}", name(indices.dtype()));
  return indices;
}

StageRef combineAt(const StageRef& base, const Shape& domain, const Destination& destination,
                   const ComputeBody& value, Op combine) {
  const DType dtype = base.dtype();
  if (!isHalf(dtype) || combine == Op::Min || combine == Op::Max)
    return update(base, domain, destination, value, true, combine);
  const DType wide = computeType(dtype);
  // A few rows of a large table must not cost two passes over it. Converting only what is written takes two
  // more scatters, each about half as fast as a plain pass.
  if (numel(domain) * 2 >= base.numel())
    return castElements(combineAt(castElements(base, wide), domain, destination, value, combine), dtype);
  const auto readFrom = [&](const StageRef& source) {
    return [&](const Indices& at) { return source.load(destination(at)); };
  };
  const StageRef touched = update(uninitialized(base.shape(), wide), domain, destination, readFrom(base));
  const StageRef combined = combineAt(touched, domain, destination, value, combine);
  return update(base, domain, destination, readFrom(combined));
}

namespace {

Index readIndex(const StageRef& indices, Indices at, int64_t extent) {
  return checkedIndex(indices.load(std::move(at)), extent, indices.numel());
}

/// These ops take a tensor of rank 0 as one of shape [1].
StageRef atLeastVector(const StageRef& tensor) {
  return tensor.rank() > 0 ? tensor : compute({1}, [&](const Indices&) { return tensor.load({}); });
}

/// Undoes atLeastVector(original).
StageRef withRankOf(const StageRef& original, const StageRef& result) {
  return original.rank() > 0 ? result : compute({}, [&](const Indices&) { return result.load({0}); });
}

/// What is written into `target`: a tensor of its dtype, or a number.
StageRef writtenValues(const Operand& values, const StageRef& target) {
  if (values.isNumber()) return filledWith({}, checkedNumber(values.number(), target.dtype()));
  StageRef tensor = values.tensor();
  if (tensor.dtype() != target.dtype()) {
    fail("cannot write {} values into a {} tensor", name(tensor.dtype()), name(target.dtype()));
  }
  return tensor;
}

StageRef embedding(const Call& call) {
  const StageRef weight = plainTensor(call[0]);
  const StageRef indices = indexTensor(call[1]);
  if (weight.rank() != 2) fail("weight must be a matrix, not {}", str(weight.shape()));
  return compute(append(indices.shape(), {weight.size(1)}), [&](const Indices& at) {
    return weight.load({readIndex(indices, {at.begin(), at.end() - 1}, weight.size(0)), at.back()});
  });
}

/// The operands (self, dim, index) of the ops that replace the position along one dimension.
struct AlongDimension {
  explicit AlongDimension(const Call& call)
      : self(atLeastVector(plainTensor(call[0]))),
        dim(wrapDim(call[1].integer(), self.rank())),
        indices(atLeastVector(indexTensor(call[2]))) {}

  /// For gather and scatter, which have an index for each element.
  Indices byElement(Indices at) const {
    at[dim] = readIndex(indices, at, self.size(dim));
    return at;
  }
  /// For the ops that have an index for each slice.
  Indices bySlice(Indices at) const {
    at[dim] = readIndex(indices, {at[dim]}, self.size(dim));
    return at;
  }
  /// The shape of the selected slices.
  Shape slices() const {
    if (indices.rank() != 1) fail("index must be a vector, not {}", str(indices.shape()));
    return withSize(self.shape(), dim, indices.size(0));
  }
  /// Fails unless `tensor` is as large as the indices, in each dimension but `except`.
  void requireCover(const StageRef& tensor, int64_t except) const {
    bool covers = tensor.rank() == indices.rank();
    for (int64_t axis = 0; covers && axis < tensor.rank(); ++axis) {
      covers = axis == except || indices.size(axis) <= tensor.size(axis);
    }
    if (!covers) fail("index of shape {} does not fit in {}", str(indices.shape()), str(tensor.shape()));
  }

  StageRef self;
  int64_t dim;
  StageRef indices;
};

StageRef gather(const Call& call) {
  // PyTorch takes an empty index of any dtype and rank.
  const StageRef given = call[2].tensor();
  if (given.numel() == 0) return broadcastAs(given, given.shape(), plainTensor(call[0]).dtype());
  const AlongDimension along(call);
  along.requireCover(along.self, along.dim);
  const auto element = [&](const Indices& at) { return along.self.load(along.byElement(at)); };
  return withRankOf(given, compute(along.indices.shape(), element));
}

StageRef indexSelect(const Call& call) {
  const AlongDimension along(call);
  if (call[0].tensor().rank() == 0 && along.indices.numel() != 1) fail("a scalar takes exactly one index");
  const auto element = [&](const Indices& at) { return along.self.load(along.bySlice(at)); };
  return withRankOf(call[0].tensor(), compute(along.slices(), element));
}

/// How the values that are written meet each other and the old element.
struct Meeting {
  std::optional<Op> combine;  ///< Without one, the last value stays.
  bool includesOld = true;
  bool averages = false;
};

Meeting meetingNamed(const std::string& reduction, bool includesOld) {
  if (reduction == "sum" || reduction == "mean") return {Op::Add, includesOld, reduction == "mean"};
  if (reduction == "prod") return {Op::Mul, includesOld};
  if (reduction == "amax" || reduction == "max") return {Op::Max, includesOld};
  if (reduction == "amin" || reduction == "min") return {Op::Min, includesOld};
  fail("reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', not '{}'", reduction);
}

StageRef averageAt(const StageRef& base, const Shape& domain, const Destination& destination,
                   const ComputeBody& value, bool includesOld) {
  if (base.dtype() == DType::Bool) fail("the mean is not defined for bool");
  const DType wide = computeType(base.dtype());
  const StageRef sums =
      combineAt(isHalf(base.dtype()) ? castElements(base, wide) : base, domain, destination, value);
  const StageRef counts =
      combineAt(filledWith(base.shape(), cast(includesOld ? 1 : 0, positionType(numel(domain) + 1))), domain,
                destination, [](const Indices&) { return 1; });
  return compute(base.shape(), [&](const Indices& at) {
    const Expr sum = loadWide(sums, at);
    const Expr count = cast(maximum(counts.load(at), 1), wide);
    const Expr mean = sum / count;
    // Integers round down, and their division truncates.
    return cast(isFloating(wide) ? mean : mean - cast(mean * count > sum, wide), base.dtype());
  });
}

StageRef writeAt(StageRef base, const Shape& domain, const Destination& destination, const ComputeBody& value,
                 const Meeting& meeting) {
  if (!meeting.combine) return update(base, domain, destination, value);
  if (!meeting.includesOld) {
    const Expr start = constant(base.dtype(), identity(*meeting.combine, base.dtype()));
    base = update(base, domain, destination, [&](const Indices&) { return start; });
  }
  if (meeting.averages) return averageAt(base, domain, destination, value, meeting.includesOld);
  return combineAt(base, domain, destination, value, *meeting.combine);
}

StageRef scatter(const Call& call, const Meeting& meeting) {
  const StageRef values = writtenValues(call[3], plainTensor(call[0]));
  if (call[2].tensor().numel() == 0) return copyOf(call[0].tensor());
  const AlongDimension along(call);
  along.requireCover(along.self, along.dim);
  if (call[3].isTensor()) along.requireCover(atLeastVector(values), -1);
  const StageRef result = writeAt(
      along.self, along.indices.shape(), [&](const Indices& at) { return along.byElement(at); },
      [&](const Indices& at) { return values.load(values.rank() > 0 ? at : Indices{}); }, meeting);
  return withRankOf(call[0].tensor(), result);
}

StageRef writeSlices(const Call& call, const StageRef& source, const Meeting& meeting) {
  const AlongDimension along(call);
  const StageRef values = atLeastVector(source);
  const Shape shape = along.slices();
  if (values.shape() != shape) fail("source has shape {}, not {}", str(source.shape()), str(shape));
  if (values.numel() == 0) return copyOf(call[0].tensor());
  const StageRef result = writeAt(
      along.self, shape, [&](const Indices& at) { return along.bySlice(at); },
      [&](const Indices& at) { return values.load(at); }, meeting);
  return withRankOf(call[0].tensor(), result);
}

StageRef indexAdd(const Call& call) {
  const StageRef source = writtenValues(call[3], call[0].tensor());
  const Expr alpha = call[4].number().expr(source.dtype());
  return writeSlices(call, mapElements(source, [&](const Expr& value) { return value * alpha; }), {Op::Add});
}

/// NumPy's indexing by a list with a tensor or None for each leading dimension. The tensors broadcast
/// together. Their dimensions replace the indexed ones if those are adjacent, and otherwise come first.
class Selection {
 public:
  Selection(Shape source, const Operand::List& indices)
      : source_(std::move(source)), indices_(source_.size()) {
    if (indices.size() > source_.size()) fail("{} indices are too many for {}", indices.size(), str(source_));
    Shape indexed;
    for (size_t dim = 0; dim < indices.size(); ++dim) {
      if (indices[dim].isNone()) continue;
      indices_[dim] = indexTensor(indices[dim]);
      common_ = broadcastShapes(common_, indices_[dim].shape());
      indexed.push_back(static_cast<int64_t>(dim));
    }
    if (indexed.empty()) fail("at least one index must be a tensor");
    if (indexed.back() - indexed.front() + 1 == std::ssize(indexed)) first_ = indexed.front();
  }

  Shape shape() const {
    Shape shape;
    for (size_t dim = 0; dim < source_.size(); ++dim) {
      if (!indices_[dim]) shape.push_back(source_[dim]);
    }
    shape.insert(shape.begin() + first_, common_.begin(), common_.end());
    return shape;
  }

  /// The position in the source of position `at` in the selection.
  Indices locate(Indices at) const {
    const auto begin = at.begin() + first_;
    const Indices common(begin, begin + std::ssize(common_));
    at.erase(begin, begin + std::ssize(common_));
    for (int64_t dim = 0; dim < std::ssize(source_); ++dim) {
      if (!indices_[dim]) continue;
      const Expr given = cast(indices_[dim].loadBroadcast(common), DType::Int64);
      const Expr wrapped = select(given < 0, given + integerParameter(source_[dim]), given);
      at.insert(at.begin() + dim, checkedIndex(wrapped, source_[dim], numel(common_)));
    }
    return at;
  }

 private:
  Shape source_;
  std::vector<StageRef> indices_;  ///< Null for a dimension that is taken whole.
  Shape common_;
  int64_t first_ = 0;  ///< Where `common_` lies in the selection's shape.
};

StageRef indexByTensors(const Call& call) {
  const StageRef self = plainTensor(call[0]);
  const Selection selection(self.shape(), withoutMasks(call, self.shape(), call[1].list()));
  return compute(selection.shape(), [&](const Indices& at) { return self.load(selection.locate(at)); });
}

/// `self[mask] = value` with the same value for each hit: the one use of a mask in which no shape depends on
/// data.
StageRef putWhere(const StageRef& self, const StageRef& mask, const StageRef& value, bool accumulate) {
  if (mask.rank() > self.rank() ||
      !std::equal(mask.shape().begin(), mask.shape().end(), self.shape().begin())) {
    fail("mask of shape {} does not match {}", str(mask.shape()), str(self.shape()));
  }
  requireBroadcast(value, append(Shape{1}, {self.shape().begin() + mask.rank(), self.shape().end()}));
  return compute(self.shape(), [&](const Indices& at) {
    const Expr old = self.load(at);
    const Expr given = value.loadBroadcast(append(Indices{0}, at));
    return select(mask.load({at.begin(), at.begin() + mask.rank()}), accumulate ? old + given : given, old);
  });
}

StageRef indexPut(const Call& call) {
  const StageRef self = plainTensor(call[0]);
  const Operand::List& indices = call[1].list();
  const StageRef values = writtenValues(call[2], self);
  if (indices.size() == 1 && indices[0].isTensor() && indices[0].tensor().dtype() == DType::Bool &&
      (values.numel() == 1 || values.rank() + indices[0].tensor().rank() <= self.rank())) {
    return putWhere(self, indices[0].tensor(), values, call[3].boolean());
  }
  const Selection selection(self.shape(), withoutMasks(call, self.shape(), indices));
  const Shape shape = selection.shape();
  requireBroadcast(values, shape);
  if (numel(shape) == 0) return copyOf(self);
  return writeAt(
      self, shape, [&](const Indices& at) { return selection.locate(at); },
      [&](const Indices& at) { return values.loadBroadcast(at); },
      call[3].boolean() ? Meeting{Op::Add} : Meeting{});
}

}  // namespace

void registerIndexing(Registrar& ops) {
  const auto add = ops.adder(OpClass::Indexing);
  add("aten::embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, "
      "bool sparse=False)",
      embedding);
  add("aten::gather(Tensor self, int dim, Tensor index, bool sparse_grad=False)", gather);
  add("aten::index_select(Tensor self, int dim, Tensor index)", indexSelect);
  add("aten::index(Tensor self, Tensor?[] indices)", indexByTensors);
  ops.alias("aten::_unsafe_index", "aten::index");

  add("aten::index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False)", indexPut);
  ops.alias("aten::_unsafe_index_put", "aten::index_put");
  add("aten::_index_put_impl(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, "
      "bool unsafe=False)",
      indexPut);
  add("aten::index_copy(Tensor self, int dim, Tensor index, Tensor source)",
      [](const Call& call) { return writeSlices(call, writtenValues(call[3], call[0].tensor()), {}); });
  add("aten::index_add(Tensor self, int dim, Tensor index, Tensor source, Scalar alpha=1)", indexAdd);
  add("aten::scatter(Tensor self, int dim, Tensor index, Tensor src)",
      [](const Call& call) { return scatter(call, {}); });
  add("aten::scatter(Tensor self, int dim, Tensor index, Tensor src, str reduce)", [](const Call& call) {
    const std::string& reduction = call[4].string();
    if (reduction != "add" && reduction != "multiply")
      fail("reduce must be 'add' or 'multiply', not '{}'", reduction);
    return scatter(call, {reduction == "add" ? Op::Add : Op::Mul});
  });
  add("aten::scatter_add(Tensor self, int dim, Tensor index, Tensor src)",
      [](const Call& call) { return scatter(call, {Op::Add}); });
  add("aten::scatter_reduce(Tensor self, int dim, Tensor index, Tensor src, str reduce, bool "
      "include_self=True)",
      [](const Call& call) { return scatter(call, meetingNamed(call[4].string(), call[5].boolean())); });
  add("aten::index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, bool "
      "include_self=True)",
      [](const Call& call) {
        return writeSlices(call, writtenValues(call[3], call[0].tensor()),
                           meetingNamed(call[4].string(), call[5].boolean()));
      });
}

}  // namespace frit
