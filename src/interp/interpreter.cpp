#include "interp/interpreter.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/tensor.h"
#include "interp/routines.h"

namespace frit {
namespace {

/// Evaluates the expressions of one stage at a point of its domain.
class PointEvaluator {
 public:
  PointEvaluator(const Stage& stage, const Sources& sources)
      : stage_(stage), nodes_(nodesOf(stage)), values_(nodes_.size()) {
    for (const Node* node : nodes_) {
      loaded_.push_back(node->stage ? &sources(*node->stage) : nullptr);
      auto& operands = operands_.emplace_back();
      for (size_t k = 0; k < 3; ++k) operands[k] = node->operands[k] ? slotOf(node->operands[k].node()) : 0;
    }
  }

  /// `root` is the stage's body or its initial value.
  Scalar run(const Expr& root, const Shape& point, Scalar carry = {}) {
    point_ = &point;
    const size_t last = slotOf(root.node());
    const size_t end = stage_.kind == Stage::Kind::Update ? nodes_.size() : last + 1;
    for (size_t slot = 0; slot < end; ++slot) values_[slot] = evaluateNode(slot, carry);
    return values_[last];
  }

  /// At the point of the last run. Empty if the indices leave the tensor.
  std::optional<int64_t> offsetIn(const Tensor& tensor, const Indices& indices) const {
    int64_t offset = 0;
    for (size_t dim = 0; dim < indices.size(); ++dim) {
      const int64_t index = evaluateIndex(indices[dim]);
      if (index < 0 || index >= tensor.sizes()[dim]) return std::nullopt;
      offset += index * tensor.strides()[dim];
    }
    return offset;
  }

 private:
  size_t slotOf(const std::shared_ptr<const Node>& node) const {
    return std::ranges::find(nodes_, node.get()) - nodes_.begin();
  }

  int64_t evaluateIndex(const Index& index) const {
    int64_t sum = index.constant();
    for (const Term& term : index.terms()) {
      int64_t atom = 0;
      if (term.digit) {
        atom = floorDivide(evaluateIndex(term.digit->value), term.digit->divisor);
        if (const int64_t modulus = term.digit->modulus) atom -= floorDivide(atom, modulus) * modulus;
      } else {
        atom = term.data ? values_[slotOf(term.data)].integer() : point_->at(term.variable);
      }
      sum += term.coefficient * atom;
    }
    return sum;
  }

  Scalar evaluateNode(size_t slot, Scalar carry) const {
    const Node& node = *nodes_[slot];
    const auto operand = [&](size_t k) { return values_[operands_[slot][k]]; };
    switch (node.op) {
      case Op::Constant:
      case Op::Parameter: return node.value;
      case Op::Carry: return carry;
      case Op::Index:
        return convert(Scalar::ofInteger(evaluateIndex(node.indices[0])), DType::Int64, node.dtype);
      case Op::Cast: return convert(operand(0), node.operands[0].dtype(), node.dtype);
      case Op::Check:
        if (operand(1).integer() == 0) throw Error(node.message);
        return operand(0);
      case Op::Load: {
        const Tensor& tensor = *loaded_[slot];
        if (const auto offset = offsetIn(tensor, node.indices))
          return readElement(tensor.data(), node.dtype, *offset);
        if (!node.operands[0]) fail("index out of range for a tensor of shape {}", str(tensor.sizes()));
        return operand(0);
      }
      default: return evaluate(node.op, node.operands[0].dtype(), operand(0), operand(1), operand(2));
    }
  }

  const Stage& stage_;
  std::vector<const Node*> nodes_;
  std::vector<std::array<size_t, 3>> operands_;
  std::vector<const Tensor*> loaded_;
  std::vector<Scalar> values_;
  const Shape* point_ = nullptr;
};

Tensor emptyLike(const Stage& stage) {
  const Tensor tensor = emptyHost(stage.shape, stage.dtype);
  return isQuantized(stage.dtype) ? tensor.withQuantization(stage.quantization) : tensor;
}

/// Evaluates a Reduce or a Fold. Float sums accumulate in double, which makes them a fair reference.
void evaluateReduction(const Stage& stage, PointEvaluator& evaluator, void* data) {
  const bool isFold = stage.kind == Stage::Kind::Fold;
  const DType wide = isFloating(stage.dtype) && stage.combine == Op::Add ? DType::Float64 : stage.dtype;
  const int64_t count = numel(stage.shape);
  const int64_t length = numel(stage.domain) / count;
  Shape point(stage.domain.size());
  for (int64_t element = 0; element < count; ++element) {
    Scalar total = isFold ? evaluator.run(stage.initial, point) : identity(stage.combine, wide);
    for (int64_t step = 0; step < length; ++step, advance(point, stage.domain)) {
      const Scalar term = evaluator.run(stage.body, point, total);
      total = isFold ? term : evaluate(stage.combine, wide, total, term);
    }
    writeElement(data, stage.dtype, element, convert(total, wide, stage.dtype));
  }
}

/// Evaluates a Compute, Scan or Update, each of which writes one element for each point.
void evaluatePoints(const Stage& stage, PointEvaluator& evaluator, const Tensor& result) {
  const DType dtype = storageType(stage.dtype);
  Shape point(stage.domain.size());
  int64_t offset = 0;
  std::vector<Scalar> carries(stage.kind == Stage::Kind::Scan ? result.strides()[stage.axis] : 0);
  do {
    Scalar value;
    if (stage.kind == Stage::Kind::Scan) {
      Scalar& carry = carries[offset % carries.size()];
      carry = evaluator.run(stage.body, point,
                            point[stage.axis] == 0 ? evaluator.run(stage.initial, point) : carry);
      value = convert(convert(carry, stage.body.dtype(), computeType(dtype)), computeType(dtype), dtype);
    } else {
      value = evaluator.run(stage.body, point);
    }
    if (stage.kind == Stage::Kind::Update) {
      const std::optional<int64_t> target = evaluator.offsetIn(result, stage.target);
      if (!target) fail("index out of range for a tensor of shape {}", str(stage.shape));
      offset = *target;
    }
    if (stage.accumulate) {
      value = evaluate(stage.combine, computeType(dtype), readElement(result.data(), dtype, offset), value);
      value = convert(value, computeType(dtype), dtype);
    }
    writeElement(result.data(), dtype, offset++, value);
  } while (advance(point, stage.domain));
}

}  // namespace

Tensor evaluateStage(const Stage& stage, const Sources& sources, bool baseIsSpare) {
  if (stage.tensor) return *stage.tensor;
  Tensor result = baseIsSpare ? sources(*stage.base) : emptyLike(stage);
  if (stage.kind == Stage::Kind::Update && !baseIsSpare) {
    std::memset(result.data(), 0, bytesOf(result));
    if (stage.base) copyElements(sources(*stage.base), result);
  }
  if (numel(stage.domain) == 0) return result;
  if (stage.kind == Stage::Kind::Routine) {
    std::vector<Tensor> operands;
    operands.reserve(stage.operands.size());
    for (const Expr& load : stage.operands) operands.push_back(contiguous(sources(*load->stage)));
    evaluateRoutine(stage, operands, result);
    return result;
  }
  PointEvaluator evaluator(stage, sources);
  if (stage.kind == Stage::Kind::Reduce || stage.kind == Stage::Kind::Fold) {
    evaluateReduction(stage, evaluator, result.data());
  } else {
    evaluatePoints(stage, evaluator, result);
  }
  return result;
}

std::vector<Tensor> interpret(const Program& program, const std::vector<Tensor>& arguments) {
  std::vector<StageRef> wanted = program.outputs;
  for (const WriteBack& writeBack : program.writeBacks) wanted.push_back(writeBack.value);
  return interpret(program, wanted, arguments);
}

std::vector<Tensor> interpret(const Program& program, const std::vector<StageRef>& wanted,
                              const std::vector<Tensor>& arguments) {
  const std::vector<StageRef>& stages = program.stages();

  // How many reads of each stage are still to come. A dead stage has none.
  std::vector<int> reads(stages.size());
  std::vector<std::vector<int>> sources(stages.size());
  for (const StageRef& stage : wanted) ++reads[stage->id];
  for (size_t id = stages.size(); id-- > 0;) {
    if (reads[id] == 0) continue;
    sources[id] = sourceIds(*stages[id]);
    for (const int source : sources[id]) ++reads[source];
  }

  std::vector<std::optional<Tensor>> tensors(stages.size());  // of the stages that are still needed
  const Sources evaluated = [&](const Stage& source) -> const Tensor& { return tensors[source.id].value(); };
  for (const StageRef& stage : stages) {
    if (reads[stage->id] == 0) continue;
    const bool baseIsSpare =
        stage->base && stages[stage->base->id]->kind == Stage::Kind::Update && reads[stage->base->id] == 1;
    try {
      tensors[stage->id] = stage->kind == Stage::Kind::Input ? arguments.at(stage->argument)
                                                             : evaluateStage(*stage, evaluated, baseIsSpare);
    } catch (const Error& error) {
      fail("{}: {}", program.locate(stage->origin), error.what());
    }
    for (const int source : sources[stage->id]) {
      if (--reads[source] == 0) tensors[source].reset();
    }
  }

  std::vector<Tensor> results;
  for (const StageRef& stage : wanted) {
    copyElements(tensors[stage->id].value(), results.emplace_back(emptyLike(*stage)));
  }
  return results;
}

}  // namespace frit
