#include "fuse/flatten.h"

#include <algorithm>

#include "fuse/writer.h"

namespace frit {
namespace {

/// In an index, the result of instruction v appears as variable kFirstValueVariable + v.
constexpr int kFirstValueVariable = 1 << 16;

/// Int32 where every partial sum of the index provably fits, since that doubles the lanes of a vector.
DType indexDType(const Index& index) {
  int64_t reach = std::abs(index.constant());
  for (const Term& term : index.terms()) {
    reach += std::abs(term.coefficient) * std::max(std::abs(term.range.low), term.range.high);
  }
  return reach < INT32_MAX / 2 ? DType::Int32 : DType::Int64;
}

bool isAxis(const Term& term) { return term.variable >= 0 && term.variable < kFirstValueVariable; }

Index affinePart(const Index& index) {
  if (std::ranges::all_of(index.terms(), isAxis)) return index;
  Index part = index.constant();
  for (const Term& term : index.terms()) {
    if (isAxis(term)) part.add(Index::of(term));
  }
  return part;
}

class Flattener {
 public:
  Flattener(const Partition& partition, const Group& group)
      : partition_(partition), group_(group), writer_(group.axes) {}

  FusedKernel run() {
    for (const Member& member : group_.members) addMember(*partition_.stages[member.stage], member.position);
    FusedKernel kernel = writer_.finish();
    std::ranges::sort(origins_);
    origins_.erase(std::unique(origins_.begin(), origins_.end()), origins_.end());
    kernel.origins = std::move(origins_);
    return kernel;
  }

 private:
  /// One evaluation of a stage's body.
  struct Frame {
    int origin;
    const Indices& position;
    ValueNumber guard = -1;  ///< Where it is false, nothing may be loaded and no check may fail.
    ValueNumber carry = -1;
    std::vector<std::pair<const Node*, ValueNumber>> done;
  };

  struct Element {
    int stage;
    Indices indices;
    ValueNumber guard;
    ValueNumber value;
  };

  void addMember(const Stage& stage, const Indices& position) {
    origins_.push_back(stage.origin);
    Frame frame{stage.origin, position};
    const DType dtype = stage.body.dtype();
    const bool carries = stage.initial && group_.hasLoop();
    if (stage.initial) frame.carry = evaluate(stage.initial, frame);
    if (carries)
      frame.carry =
          writer_.add({.op = Op::Carry, .dtype = dtype, .inLoop = true, .operands = {frame.carry, -1, -1}});
    ValueNumber value = evaluate(stage.body, frame);
    writer_.origin = stage.origin;
    if (carries || stage.kind == Stage::Kind::Reduce) {
      const ValueNumber total = writer_.add({.op = Op::Reduce,
                                             .dtype = dtype,
                                             .combine = carries ? Op::Carry : stage.combine,
                                             .operands = {value, frame.carry, -1}});
      if (stage.kind != Stage::Kind::Scan) value = total;
    }
    if (stage.kind == Stage::Kind::Scan)
      value = converted(converted(value, computeType(stage.dtype)), stage.dtype);
    members_.emplace(stage.id, value);
    if (partition_.locations[stage.id].buffer >= 0) store(stage, value, frame);
  }

  void store(const Stage& stage, ValueNumber value, Frame& frame) {
    const DType dtype = storageType(stage.dtype);
    const bool isUpdate = stage.kind == Stage::Kind::Update;
    const Indices indices = isUpdate ? resolve(stage.target, frame) : writtenIndices(stage, frame.position);
    writer_.origin = stage.origin;
    Instruction instruction{.op = Op::Load, .dtype = dtype, .inLoop = isUpdate && group_.hasLoop()};
    if (stage.accumulate) {
      const DType wide = computeType(dtype);
      const ValueNumber old = converted(access(instruction, stage.id, indices), wide);
      value = converted(writer_.apply(stage.combine, wide, old, converted(value, wide)), dtype);
    }
    instruction.op = Op::Store;
    instruction.operands[2] = value;
    access(instruction, stage.id, indices);
  }

  ValueNumber access(Instruction instruction, int stage, const Indices& indices) {
    const Location& location = partition_.locations[stage];
    const Index offset = linearize(indices, location.strides);
    const Index affine = affinePart(offset);
    if (affine.terms().size() < offset.terms().size()) {
      const Index rest = offset - affine;
      instruction.operands[0] = indexValue(rest, indexDType(rest));
    }
    return writer_.add(instruction, location.buffer, affine);
  }

  ValueNumber converted(ValueNumber value, DType dtype) {
    const Instruction& from = writer_[value];
    if (from.op == Op::Cast && from.dtype == DType::Int64 &&
        writer_[from.operands[0]].dtype == DType::Int32 && dtype == DType::Int32) {
      return from.operands[0];  // One 64-bit value would halve the lanes of the whole kernel.
    }
    return from.dtype == dtype ? value : writer_.apply(Op::Cast, dtype, value);
  }

  ValueNumber sizeParameter(int64_t value, DType dtype) {
    return writer_.parameter(dtype, convert(Scalar::ofInteger(value), DType::Int64, dtype));
  }

  ValueNumber indexValue(const Index& index, DType dtype) {
    const Index affine = affinePart(index);
    ValueNumber sum = -1;
    if (index.isConstant() || affine != 0) sum = writer_.add({.op = Op::Index, .dtype = dtype}, -1, affine);
    for (const Term& term : index.terms()) {
      if (isAxis(term)) continue;
      ValueNumber part =
          converted(term.digit ? digitValue(*term.digit) : term.variable - kFirstValueVariable, dtype);
      if (term.coefficient != 1)
        part = writer_.apply(Op::Mul, dtype, part, sizeParameter(term.coefficient, dtype));
      sum = sum < 0 ? part : writer_.apply(Op::Add, dtype, sum, part);
    }
    return sum;
  }

  ValueNumber digitValue(const Digit& digit) {
    // Div and Rem truncate, so whole periods are added to make the value non-negative.
    const int64_t period = digit.divisor * std::max<int64_t>(digit.modulus, 1);
    const int64_t periods = std::max<int64_t>(0, -floorDivide(digit.value.range().low, period));
    const Index shifted = digit.value + periods * period;
    const DType dtype = indexDType(shifted + period);
    ValueNumber value = indexValue(shifted, dtype);
    if (digit.divisor != 1) value = writer_.apply(Op::Div, dtype, value, sizeParameter(digit.divisor, dtype));
    if (digit.modulus != 0) return writer_.apply(Op::Rem, dtype, value, sizeParameter(digit.modulus, dtype));
    return periods == 0 ? value : writer_.apply(Op::Sub, dtype, value, sizeParameter(periods, dtype));
  }

  /// Rewrites a stage's indices in terms of the group's axes and of instructions.
  Indices resolve(const Indices& indices, Frame& frame) {
    return substitute(indices, frame.position, [&](const Term& term) {
      return Index::of(
          {.range = term.range, .variable = kFirstValueVariable + evaluate(Expr(term.data), frame)});
    });
  }

  ValueNumber evaluate(const Expr& expr, Frame& frame) {
    const Node* node = expr.node().get();
    const auto done = std::ranges::find(frame.done, node, &std::pair<const Node*, ValueNumber>::first);
    if (done != frame.done.end()) return done->second;
    const ValueNumber value = node->op == Op::Load ? evaluateLoad(*node, frame) : evaluateOp(*node, frame);
    frame.done.emplace_back(node, value);
    return value;
  }

  ValueNumber evaluateOp(const Node& node, Frame& frame) {
    Instruction instruction{.op = node.op, .dtype = node.dtype, .literal = node.value};
    for (size_t k = 0; k < 3 && node.operands[k]; ++k)
      instruction.operands[k] = evaluate(node.operands[k], frame);
    writer_.origin = frame.origin;
    if (node.op == Op::Carry) return frame.carry;
    if (node.op == Op::Index) return indexValue(resolve(node.indices, frame)[0], node.dtype);
    if (node.op == Op::Parameter) {
      const auto [entry, isNew] = parameters_.try_emplace(&node);
      return isNew ? entry->second = writer_.parameter(node.dtype, node.value) : entry->second;
    }
    if (node.op == Op::Check) {
      instruction.operands[2] = frame.guard;
      instruction.slot = writer_.failure({frame.origin, node.message});
    }
    return writer_.add(instruction);
  }

  ValueNumber both(ValueNumber a, ValueNumber b) {
    return a < 0 || b < 0 ? std::max(a, b) : writer_.apply(Op::And, DType::Bool, a, b);
  }

  /// Whether `indices` lie inside `shape`; -1 if they always do.
  ValueNumber inside(const Indices& indices, const Shape& shape) {
    ValueNumber result = -1;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      for (const Index& excess : {Index(-1) - indices[dim], indices[dim] - shape[dim]}) {
        if (excess.range().high < 0) continue;
        if (excess.range().low >= 0) return writer_.constant(DType::Bool, 0);
        const DType dtype = indexDType(excess);
        result = both(result, writer_.apply(Op::Lt, DType::Bool, indexValue(excess, dtype),
                                            writer_.constant(dtype, 0)));
      }
    }
    return result;
  }

  ValueNumber evaluateLoad(const Node& node, Frame& frame) {
    Indices indices = resolve(node.indices, frame);
    writer_.origin = frame.origin;
    const Stage& stage = *partition_.stages[node.stage->id];
    const ValueNumber within = node.operands[0] ? inside(indices, stage.shape) : -1;
    if (within < 0) return element(stage, std::move(indices), frame.guard);

    const ValueNumber outside = evaluate(node.operands[0], frame);
    if (writer_.isConstant(within, 0)) return outside;
    const ValueNumber guard = both(frame.guard, within);
    const ValueNumber value = element(stage, std::move(indices), guard);
    const bool isZeroOutside = writer_[value].op == Op::Load && writer_[value].operands[1] == guard;
    writer_.origin = frame.origin;
    return isZeroOutside && writer_.isConstant(outside, 0)
               ? value
               : writer_.apply(Op::Select, node.dtype, within, value, outside);
  }

  /// One element of a stage: from a register, from memory, or computed here.
  ValueNumber element(const Stage& stage, Indices indices, ValueNumber guard) {
    if (const auto member = members_.find(stage.id); member != members_.end()) return member->second;
    const DType dtype = storageType(stage.dtype);
    if (numel(stage.shape) == 0) return writer_.constant(dtype, 0);
    uint64_t hash = mixHash(stage.id, guard);
    for (const Index& index : indices) hash = mixHash(hash, index.hash());
    for (auto [known, end] = elements_.equal_range(hash); known != end; ++known) {
      const Element& other = known->second;
      if (other.stage == stage.id && other.guard == guard && other.indices == indices) return other.value;
    }

    ValueNumber value = -1;
    if (partition_.locations[stage.id].buffer >= 0) {
      value = access({.op = Op::Load, .dtype = dtype, .operands = {-1, guard, -1}}, stage.id, indices);
    } else {
      origins_.push_back(stage.origin);
      Frame frame{stage.origin, indices, guard};
      value = evaluate(stage.body, frame);
    }
    elements_.emplace(hash, Element{stage.id, std::move(indices), guard, value});
    return value;
  }

  const Partition& partition_;
  const Group& group_;
  KernelWriter writer_;
  std::unordered_map<int, ValueNumber> members_;
  std::unordered_multimap<uint64_t, Element> elements_;
  std::unordered_map<const Node*, ValueNumber> parameters_;
  std::vector<int> origins_;
};

}  // namespace

FusedKernel flattenGroup(const Partition& partition, Group group) {
  // Split the axes first, so that as many addresses as possible come out affine.
  Indices offsets;
  for (const Member& member : group.members) {
    const auto addOffset = [&](int stage, const Indices& indices) {
      const Location& location = partition.locations[stage];
      if (location.buffer < 0 || std::ranges::all_of(indices, &Index::isAffine)) return;
      offsets.push_back(linearize(substitute(indices, member.position), location.strides));
    };
    for (const Read& read : partition.roots[member.stage]->reads) addOffset(read.stage, read.indices);
    if (!partition.stages[member.stage]->target.empty())
      addOffset(member.stage, partition.stages[member.stage]->target);
  }
  group.substituteAxes(group.axes.refine(std::move(offsets)));

  FusedKernel kernel = Flattener(partition, group).run();
  kernel.kind = group.kind;
  kernel.hasWindow = group.hasWindow;
  kernel.ending = group.ending;
  return kernel;
}

}  // namespace frit
