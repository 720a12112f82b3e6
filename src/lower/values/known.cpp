#include "lower/values/known.h"

#include "base/tensor.h"
#include "interp/interpreter.h"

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

/// Of a readable stage.
const Tensor& elementsOf(const Stage& stage) { return stage.known ? *stage.known : stage.tensor.value(); }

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
    if (stage.base && !isReadable(*stage.base)) pending.push_back(stage.base.get());
    for (const Node* node : nodesOf(stage)) {
      if (node->stage && !isReadable(*node->stage)) pending.push_back(node->stage.get());
    }
    if (pending.size() == waiting) stage.known = evaluateStage(stage, elementsOf);
  }
  const Tensor dense = contiguous(elementsOf(*tensor));
  std::vector<Scalar> elements(dense.numel());
  for (int64_t k = 0; k < dense.numel(); ++k) elements[k] = readElement(dense.data(), dense.dtype(), k);
  return elements;
}

StageRef knownStage(Shape shape, DType dtype, const std::vector<Scalar>& elements) {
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
  const Tensor& known = stage->known.emplace(emptyHost(stage.shape(), stage.dtype()));
  for (int64_t k = 0; k < known.numel(); ++k) writeElement(known.data(), known.dtype(), k, elements[k]);
  return stage;
}

}  // namespace frit
