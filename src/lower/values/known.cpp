#include "lower/values/known.h"

#include <algorithm>

#include "base/error.h"

namespace frit {
namespace {

/// Room for the paddings of a tensor of the greatest rank, several times over.
constexpr int64_t kMaxKnownPoints = 512;
/// Bounds the search for an argument among a stage's sources. Stages that were evaluated before do not count.
constexpr int kMaxKnownSteps = 10'000;

bool isReadable(const Stage& stage) {
  return stage.known || (stage.tensor && stage.tensor->device().kind == Device::CPU);
}

bool isEvaluable(const Stage& stage) {
  const bool isFormula = stage.kind == Stage::Kind::Compute || stage.kind == Stage::Kind::Reduce ||
                         (stage.kind == Stage::Kind::Update && !stage.accumulate);
  return isFormula && numel(stage.shape) <= kMaxKnownPoints && numel(stage.domain) <= kMaxKnownPoints;
}

std::vector<Scalar> readAll(const Stage& stage) {
  if (stage.known) return *stage.known;
  std::vector<Scalar> elements(numel(stage.shape));
  Shape position(stage.shape.size());
  for (Scalar& element : elements) {
    int64_t offset = 0;
    for (size_t dim = 0; dim < position.size(); ++dim) offset += position[dim] * stage.tensor->strides()[dim];
    element = readElement(stage.tensor->data(), stage.dtype, offset);
    advance(position, stage.shape);
  }
  return elements;
}

/// Evaluates a stage whose sources are all readable.
class KnownEvaluator {
 public:
  KnownEvaluator(const Stage& stage, std::vector<const Node*> nodes)
      : stage_(stage), nodes_(std::move(nodes)), values_(nodes_.size()), point_(stage.domain.size()) {}

  std::vector<Scalar> run() && {
    const bool reduces = stage_.kind == Stage::Kind::Reduce;
    std::vector<Scalar> elements(numel(stage_.shape),
                                 reduces ? identity(stage_.combine, stage_.dtype) : Scalar());
    if (stage_.base) elements = readAll(*stage_.base);
    const int64_t points = numel(stage_.domain);
    for (int64_t step = 0; step < points; ++step, advance(point_, stage_.domain)) {
      for (size_t slot = 0; slot < nodes_.size(); ++slot) values_[slot] = compute(*nodes_[slot]);
      const Scalar value = valueOf(stage_.body.node().get());
      if (reduces) {
        Scalar& total = elements[step / (points / std::ssize(elements))];
        total = evaluate(stage_.combine, stage_.dtype, total, value);
      } else if (stage_.kind == Stage::Kind::Update) {
        const std::optional<int64_t> target = offsetIn(stage_, stage_.target);
        if (!target) failOutside(stage_);
        elements[*target] = value;
      } else {
        elements[step] = value;
      }
    }
    return elements;
  }

 private:
  [[noreturn]] static void failOutside(const Stage& stage) {
    fail("index out of range for a tensor of shape {}", str(stage.shape));
  }

  Scalar valueOf(const Node* node) const {
    return node == nullptr ? Scalar() : values_[std::ranges::find(nodes_, node) - nodes_.begin()];
  }

  int64_t valueOf(const Index& index) const {
    int64_t sum = index.constant();
    for (const Term& term : index.terms()) {
      int64_t atom = 0;
      if (term.digit) {
        atom = floorDivide(valueOf(term.digit->value), term.digit->divisor);
        if (const int64_t modulus = term.digit->modulus) atom -= floorDivide(atom, modulus) * modulus;
      } else {
        atom = term.data ? valueOf(term.data.get()).integer() : point_.at(term.variable);
      }
      sum += term.coefficient * atom;
    }
    return sum;
  }

  /// By a constant's own strides, and otherwise row-major. Nothing outside the shape.
  std::optional<int64_t> offsetIn(const Stage& stage, const Indices& indices) const {
    int64_t offset = 0;
    for (size_t dim = 0; dim < indices.size(); ++dim) {
      const int64_t index = valueOf(indices[dim]);
      if (index < 0 || index >= stage.shape[dim]) return std::nullopt;
      offset = stage.known || !stage.tensor ? offset * stage.shape[dim] + index
                                            : offset + index * stage.tensor->strides()[dim];
    }
    return offset;
  }

  Scalar compute(const Node& node) const {
    const auto operand = [&](size_t k) { return valueOf(node.operands[k].node().get()); };
    switch (node.op) {
      case Op::Constant:
      case Op::Parameter: return node.value;
      case Op::Index: return convert(Scalar::ofInteger(valueOf(node.indices[0])), DType::Int64, node.dtype);
      case Op::Cast: return convert(operand(0), node.operands[0].dtype(), node.dtype);
      case Op::Check:
        if (operand(1).integer() == 0) throw Error(node.message);
        return operand(0);
      case Op::Load: {
        const Stage& source = *node.stage;
        const std::optional<int64_t> offset = offsetIn(source, node.indices);
        if (!offset && !node.operands[0]) failOutside(source);
        if (!offset) return operand(0);
        return source.known ? (*source.known)[*offset]
                            : readElement(source.tensor->data(), node.dtype, *offset);
      }
      default: return evaluate(node.op, node.operands[0].dtype(), operand(0), operand(1), operand(2));
    }
  }

  const Stage& stage_;
  std::vector<const Node*> nodes_;
  std::vector<Scalar> values_;
  Shape point_;
};

}  // namespace

std::optional<std::vector<Scalar>> knownElements(const StageRef& tensor) {
  if (tensor.numel() == 0) return std::vector<Scalar>();
  if (tensor.numel() > kMaxKnownPoints) return std::nullopt;
  // Sources first, without recursion: the chain may be as long as the graph.
  std::vector<const Stage*> pending{&*tensor};
  for (int steps = 0; !pending.empty(); ++steps) {
    const Stage& stage = *pending.back();
    if (isReadable(stage)) {
      pending.pop_back();
      continue;
    }
    if (!isEvaluable(stage) || steps > kMaxKnownSteps) return std::nullopt;
    const size_t waiting = pending.size();
    std::vector<const Node*> nodes = nodesOf(stage);
    if (stage.base && !isReadable(*stage.base)) pending.push_back(stage.base.get());
    for (const Node* node : nodes) {
      if (node->stage && !isReadable(*node->stage)) pending.push_back(node->stage.get());
    }
    if (pending.size() > waiting) continue;
    stage.known = std::make_shared<const std::vector<Scalar>>(KnownEvaluator(stage, std::move(nodes)).run());
  }
  return readAll(*tensor);
}

StageRef knownStage(Shape shape, DType dtype, std::vector<Scalar> elements) {
  const Shape strides = contiguousStrides(shape);
  StageRef stage = compute(std::move(shape), [&](const Indices& position) {
    Expr value = parameter(dtype, elements.empty() ? Scalar() : elements[0]);
    if (elements.size() < 2) return value;
    const Expr offset = indexValue(linearize(position, strides), DType::Int32);
    for (size_t k = 1; k < elements.size(); ++k) {
      value = select(equal(offset, k), parameter(dtype, elements[k]), value);
    }
    return value;
  });
  stage->known = std::make_shared<const std::vector<Scalar>>(std::move(elements));
  return stage;
}

}  // namespace frit
