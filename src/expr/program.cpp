#include "expr/program.h"

#include <algorithm>

#include "base/error.h"
#include "base/mapping.h"

namespace frit {
namespace {

/// Spells a stage out as integers, so that equal stages give equal lists.
class Signature {
 public:
  Signature(const Stage& stage, const std::vector<const Node*>& nodes) : nodes_(nodes) {
    words_.reserve(128);
    add(stage.kind, stage.dtype, Scalar::ofReal(stage.quantization.scale).bits, stage.quantization.zeroPoint,
        stage.argument, stage.window, stage.combine, stage.contraction, stage.axis, stage.accumulate,
        positionOf(stage.initial.node()), positionOf(stage.body.node()),
        stage.tensor ? identityOf(stage.tensor->data()) : 0);
    if (stage.base) add(stage.base->digest.low, stage.base->digest.high);
    for (const Shape* sizes : {&stage.shape, &stage.domain, &stage.strides}) {
      add(sizes->size());
      words_.insert(words_.end(), sizes->begin(), sizes->end());
    }
    if (stage.kind == Stage::Kind::Routine) {
      add(stage.routine, stage.settings.size());
      words_.insert(words_.end(), stage.settings.begin(), stage.settings.end());
    }
    for (const Index& index : stage.target) addIndex(index);
    for (const Node* node : nodes) {
      add(node->op, node->dtype, node->value.bits);
      if (node->stage) add(node->stage->digest.low, node->stage->digest.high);
      for (const Expr& operand : node->operands) add(positionOf(operand.node()));
      for (const Index& index : node->indices) addIndex(index);
    }
  }

  Digest digest() const { return digestOf(words_); }

 private:
  void add(auto... values) { (words_.push_back(static_cast<int64_t>(values)), ...); }

  int64_t positionOf(const std::shared_ptr<const Node>& node) const {
    return node ? std::ranges::find(nodes_, node.get()) - nodes_.begin() : -1;
  }

  void addIndex(const Index& index) {
    add(index.constant(), index.terms().size());
    for (const Term& term : index.terms()) {
      add(term.coefficient, term.variable, positionOf(term.data));
      if (!term.digit) continue;
      add(term.digit->divisor, term.digit->modulus);
      addIndex(term.digit->value);
    }
  }

  const std::vector<const Node*>& nodes_;
  std::vector<int64_t> words_;
};

}  // namespace

// Last first: freeing a stage would otherwise free its sources by a recursion as deep as the graph.
Program::~Program() {
  outputs.clear();
  writeBacks.clear();
  stages_.clear();
  while (!added_.empty()) added_.pop_back();
}

void Program::add(const StageRef& stage, int origin) {
  if (stage->id >= 0) return;
  std::vector<StageRef> pending{stage};
  while (!pending.empty()) {
    const StageRef top = pending.back();
    const size_t waiting = pending.size();
    const std::vector<const Node*> nodes = nodesOf(*top);
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if ((*node)->stage && (*node)->stage->id < 0) pending.emplace_back((*node)->stage);
    }
    if (top->base && top->base->id < 0) pending.emplace_back(top->base);
    if (pending.size() > waiting) continue;
    pending.pop_back();
    if (top->id >= 0) continue;

    top->digest = Signature(*top, nodes).digest();
    const auto [entry, isNew] = ids_.try_emplace(top->digest, stages_.size());
    top->id = entry->second;
    top->origin = origin;
    if (isNew) stages_.push_back(top);
    added_.push_back(top);
  }
}

void Program::fold(int id, const Tensor& value) { replace(id, constantStage(value)); }

void Program::supply(int id, int argument) {
  const Stage& stage = *stages_[id];
  replace(id,
          inputStage(argument, stage.dtype, stage.shape, contiguousStrides(stage.shape), stage.quantization));
}

void Program::replace(int id, const StageRef& leaf) {
  leaf->id = id;
  leaf->digest = stages_[id]->digest;
  stages_[id] = leaf;
}

std::string locate(const std::string& file, const std::vector<Origin>& origins, int origin) {
  if (origin < 0) return "the graph";
  const auto& [op, line, label] = origins.at(origin);
  if (!label.empty()) return label;
  if (line == 0) return op;
  return file.empty() ? fmt::format("{} (line {})", op, line) : fmt::format("{} ({}:{})", op, file, line);
}

}  // namespace frit
