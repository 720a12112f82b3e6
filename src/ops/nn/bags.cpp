// embedding_bag, which combines rows of a table in bags of any length, and its gradients.
#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/shape/indexing.h"

namespace frit {
namespace {

/// Numbered as ATen numbers them.
enum class BagMode : uint8_t { Sum, Mean, Max };

BagMode bagModeOf(const Operand& mode) {
  if (mode.integer() < 0 || mode.integer() > 2) fail("mode must be 0, 1 or 2, not {}", mode.integer());
  return static_cast<BagMode>(mode.integer());
}

/// The *entries* of `indices`, cut into bags at `offsets`. An offset past the last bag's is where that ends.
class Bags {
 public:
  Bags(const Operand& indices, const Operand& offsets, int64_t count, int64_t rows, const Operand& padding)
      : indices_(indexTensor(indices)),
        offsets_(indexTensor(offsets)),
        count_(count),
        rows_(rows),
        padding_(padding.isNone() ? -1 : padding.integer()) {
    if (indices_.rank() != 1 || offsets_.rank() != 1 || count < 0 || count > offsets_.size(0)) {
      fail("offsets of shape {} cannot cut indices of shape {} into {} bags", str(offsets_.shape()),
           str(indices_.shape()), count);
    }
    // An entry's bag is the number of bags that start at or before it, less 1.
    const DType counter = positionType(offsets_.size(0) + 1);
    const StageRef starts = combineAt(
        filledWith({indices_.size(0) + 1}, constant(counter, {})), offsets_.shape(),
        [&](const Indices& at) { return Indices{dataIndex(checkedOffset(at[0]), indices_.size(0) + 1)}; },
        [](const Indices&) { return 1; });
    owners_ = scan(indices_.shape(), 0, counter, cast(-1, counter),
                   [&](const Expr& before, const Indices& at) { return before + starts.load(at); });
  }

  int64_t entries() const { return count_ > 0 ? indices_.size(0) : 0; }
  const StageRef& owners() const { return owners_; }
  Index row(const Index& entry) const { return checkedIndex(indices_.load({entry}), rows_, entries()); }
  Index bag(const Index& entry) const {
    return dataIndex(
        minimum(maximum(owners_.load({entry}), 0), integerParameter(count_ - 1, owners_.dtype())), count_);
  }

  /// `value`, or `otherwise` for an entry that is padding or lies after the last bag.
  Expr ifCounted(const Index& entry, Expr value, const Expr& otherwise) const {
    if (padding_ >= 0)
      value = select(equal(cast(indices_.load({entry}), DType::Int64), integerParameter(padding_)), otherwise,
                     value);
    if (count_ < offsets_.size(0))
      value = select(owners_.load({entry}) < integerParameter(count_, owners_.dtype()), value, otherwise);
    return value;
  }

  StageRef sizes() const {
    const DType counter = positionType(entries() + 1);
    if (padding_ >= 0) {
      return combineAt(
          filledWith({count_}, constant(counter, {})), {entries()},
          [&](const Indices& at) { return Indices{bag(at[0])}; },
          [&](const Indices& at) { return ifCounted(at[0], cast(1, counter), 0); });
    }
    return compute({count_}, [&](const Indices& at) {
      return cast(offsets_.loadOr({at[0] + 1}, integerParameter(entries())) - offsets_.load(at), counter);
    });
  }

  /// Combines `value`, a function of (entry, column), over the entries of each bag.
  StageRef combine(Op op, const Expr& start, int64_t columns, const ComputeBody& value) const {
    return combineAt(
        filledWith({count_, columns}, start), {entries(), columns},
        [&](const Indices& at) {
          return Indices{bag(at[0]), at[1]};
        },
        [&](const Indices& at) { return ifCounted(at[0], value(at), start); }, op);
  }

  /// The weighted sums of rows as a routine. A scatter takes the entries one by one, on one thread.
  StageRef sumRows(const StageRef& table, const StageRef& weights) const {
    const DType wide = computeType(table.dtype());
    const StageRef rows = castElements(indices_, DType::Int64);
    const StageRef allExist =
        reduce({}, rows.shape(), Op::And, DType::Bool, [&](const Indices&, const Indices& at) {
          const Expr row = rows.load(at);
          return (row >= 0) & (row < integerParameter(rows_));
        });
    const StageRef starts =
        compute(offsets_.shape(), [&](const Indices& at) { return checkedOffset(at[0]); });
    // A failed check gives 0, which leaves every bag empty, so the routine never reads a row that is missing.
    const StageRef bounds = compute({count_ + 1}, [&](const Indices& at) {
      return check(starts.loadOr(at, integerParameter(entries())), allExist.load({}), "index out of range");
    });
    return routine(
        Routine::Bag,
        {table, rows, bounds, weights ? castElements(weights, wide) : filledWith({}, cast(1, wide))},
        {padding_}, {count_, table.size(1)}, wide);
  }

 private:
  Expr checkedOffset(const Index& at) const {
    const Expr offset = cast(offsets_.load({at}), DType::Int64);
    const Expr previous = cast(offsets_.loadOr({at - 1}, 0), DType::Int64);
    const Expr last = select(indexValue(at) > 0, integerParameter(indices_.size(0)), 0);
    return check(offset, (offset >= maximum(previous, 0)) & (offset <= last),
                 "offsets must start at 0, never decrease, and stay within the indices");
  }

  StageRef indices_;
  StageRef offsets_;
  int64_t count_;
  int64_t rows_;
  int64_t padding_;  ///< The row that is skipped, if not negative.
  StageRef owners_;  ///< The bag of each entry.
};

/// A null stage for None.
StageRef entryWeights(const Operand& given, const Operand& indices, BagMode mode, DType dtype) {
  if (given.isNone()) return {};
  StageRef weights = given.tensor();
  if (mode != BagMode::Sum) fail("per_sample_weights need the mode 'sum'");
  if (weights.dtype() != dtype) fail("per_sample_weights are {}, not {}", name(weights.dtype()), name(dtype));
  requireShape(weights, indices.tensor().shape(), "per_sample_weights");
  return weights;
}

StageRef floatingMatrix(const Operand& operand, const char* role) {
  StageRef matrix = floatingTensor(operand);
  if (matrix.rank() != 2) fail("{} must be a matrix, not {}", role, str(matrix.shape()));
  return matrix;
}

/// The row of the table from which each maximum came: the first, of equal ones.
StageRef rowsOfMaxima(const Bags& bags, const StageRef& indices, const StageRef& maxima,
                      const ComputeBody& element) {
  const DType counter = positionType(bags.entries() + 1);
  const Expr none = integerParameter(indices.size(0), counter);
  const StageRef firsts = bags.combine(Op::Min, none, maxima.size(1), [&](const Indices& at) {
    return select(element(at) < maxima.load({bags.bag(at[0]), at[1]}), none, indexValue(at[0], counter));
  });
  return mapElements(
      firsts, [&](const Expr& entry) { return indices.loadOr({dataIndex(entry, indices.size(0) + 1)}, 0); });
}

/// Gives the result, each entry's bag, each bag's size, and the rows of the maxima. PyTorch leaves some of
/// the last three unspecified, and they have the shapes that it expects.
Operand::List embeddingBag(const Call& call, bool forwardOnly) {
  const StageRef table = floatingMatrix(call[0], "weight");
  const BagMode mode = bagModeOf(call[4]);
  const StageRef offsets = indexTensor(call[2]);
  const int64_t count = offsets.numel() - (call[7].boolean() ? 1 : 0);
  const Bags bags(call[1], call[2], count, table.size(0), call[8]);
  const StageRef weights = entryWeights(call[6], call[1], mode, table.dtype());
  const DType wide = computeType(table.dtype());
  const auto element = [&](const Indices& at) {
    const Expr value = loadWide(table, {bags.row(at[0]), at[1]});
    return weights ? value * loadWide(weights, {at[0]}) : value;
  };
  const Op op = mode == BagMode::Max ? Op::Max : Op::Add;
  const bool isOnCpu = call.lowering().device() == Device::CPU;
  const StageRef combined =
      isOnCpu && op == Op::Add && bags.entries() > 0 && table.numel() > 0
          ? bags.sumRows(table, weights)
          : bags.combine(op, constant(wide, identity(op, wide)), table.size(1), element);
  const StageRef sizes = bags.sizes();
  const StageRef result = mode == BagMode::Sum ? combined : compute(combined.shape(), [&](const Indices& at) {
    const Expr size = sizes.load({at[0]});
    return mode == BagMode::Mean ? combined.load(at) / cast(maximum(size, 1), wide)
                                 : select(size > 0, combined.load(at), 0);
  });

  const Expr zero = constant(offsets.dtype(), {});
  const bool omitsOwners = isOnCpu && mode == BagMode::Sum && (call[8].isNone() || call[8].integer() < 0) &&
                           (table.dtype() == DType::Float32 || table.dtype() == DType::Float16);
  const StageRef reportedSizes =
      compute({forwardOnly || !isOnCpu ? offsets.size(0) : count},
              [&](const Indices& at) { return cast(sizes.loadOr(at, 0), offsets.dtype()); });
  return {castElements(result, table.dtype()),
          omitsOwners ? filledWith({0}, zero) : castElements(bags.owners(), offsets.dtype()), reportedSizes,
          mode == BagMode::Max
              ? castElements(rowsOfMaxima(bags, call[1].tensor(), combined, element), offsets.dtype())
              : filledWith({isOnCpu ? count : 0}, zero)};
}

StageRef bagTableGradient(const Call& call) {
  if (call[7].boolean() || call[9].boolean())
    fail("sparse gradients and scale_grad_by_freq are not supported");
  const StageRef gradient = floatingMatrix(call[0], "the gradient");
  const int64_t rows = call[6].integer();
  const BagMode mode = bagModeOf(call[8]);
  const Bags bags(call[1], call[2], gradient.size(0), rows, call[11]);
  const StageRef weights = entryWeights(call[10], call[1], mode, gradient.dtype());
  const StageRef sizes = bags.sizes();
  const StageRef zeros = filledWith({rows, gradient.size(1)}, constant(gradient.dtype(), {}));
  if (mode == BagMode::Max) {
    const StageRef winners = indexTensor(call[5]);
    requireShape(winners, gradient.shape(), "maximum_indices");
    return combineAt(
        zeros, gradient.shape(),
        [&](const Indices& at) {
          return Indices{checkedIndex(winners.load(at), rows, winners.numel()), at[1]};
        },
        [&](const Indices& at) { return select(sizes.load({at[0]}) > 0, gradient.load(at), 0); });
  }
  return combineAt(
      zeros, {bags.entries(), gradient.size(1)},
      [&](const Indices& at) {
        return Indices{bags.row(at[0]), at[1]};
      },
      [&](const Indices& at) {
        const Index bag = bags.bag(at[0]);
        Expr share = loadWide(gradient, {bag, at[1]});
        if (mode == BagMode::Mean) share = share / cast(sizes.load({bag}), share.dtype());
        return bags.ifCounted(at[0], weights ? share * loadWide(weights, {at[0]}) : share, 0);
      });
}

StageRef entryWeightsGradient(const Call& call) {
  const StageRef gradient = floatingMatrix(call[0], "the gradient");
  const StageRef table = floatingMatrix(call[1], "weight");
  requireMultipliable(gradient, table);
  requireShape(gradient, {gradient.size(0), table.size(1)}, "the gradient");
  const Bags bags(call[2], call[3], gradient.size(0), table.size(0), call[6]);
  const StageRef sums = reduce({bags.entries()}, {table.size(1)}, Op::Add, computeType(table.dtype()),
                               [&](const Indices& at, const Indices& column) {
                                 return loadWide(gradient, {bags.bag(at[0]), column[0]}) *
                                        loadWide(table, {bags.row(at[0]), column[0]});
                               });
  return compute(call[2].tensor().shape(), [&](const Indices& at) {
    return cast(bags.ifCounted(at[0], sums.loadOr(at, 0), 0), table.dtype());
  });
}

}  // namespace

void registerBags(Registrar& ops) {
  for (const std::string_view op : {"embedding_bag", "_embedding_bag", "_embedding_bag_forward_only"}) {
    ops.add(fmt::format("aten::{}(Tensor weight, Tensor indices, Tensor offsets, bool "
                        "scale_grad_by_freq=False, int mode=0, "
                        "bool sparse=False, Tensor? per_sample_weights=None, bool include_last_offset=False, "
                        "int? padding_idx=None)",
                        op),
            OpClass::Indexing, [=](const Call& call) {
              if (op != "embedding_bag") return embeddingBag(call, op != "_embedding_bag");
              // Only this form counts a negative padding row from the end.
              Operand::List operands = call.operands();
              if (!call[8].isNone())
                operands[8] = wrapDim(call[8].integer(), floatingMatrix(call[0], "weight").size(0));
              return call.op("aten::_embedding_bag_forward_only", operands).list();
            });
  }
  ops.add(
      "aten::_embedding_bag_backward(Tensor grad, Tensor indices, Tensor offsets, Tensor offset2bag, Tensor "
      "bag_size, "
      "Tensor maximum_indices, int num_weights, bool scale_grad_by_freq, int mode, bool sparse, "
      "Tensor? per_sample_weights, int padding_idx=-1)",
      OpClass::Indexing, bagTableGradient);
  ops.add(
      "aten::_embedding_bag_per_sample_weights_backward(Tensor grad, Tensor weight, Tensor indices, Tensor "
      "offsets, "
      "Tensor offset2bag, int mode, int padding_idx=-1)",
      OpClass::Indexing, entryWeightsGradient);
}

}  // namespace frit
