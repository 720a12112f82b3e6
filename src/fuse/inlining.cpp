#include "fuse/inlining.h"

#include <algorithm>

#include "fuse/axes.h"

namespace frit {
namespace {

/// A stage may be computed more than once if all its copies together cost no more than this.
constexpr int kCheapCost = 8;
/// Enough to unpack, shift and scale a quantized weight.
constexpr int kMaxWeightCost = 32;
/// A value that stays the same for this many elements in a row is hoisted out of the inner loop for free.
constexpr int64_t kHoistedRun = 64;
/// Composed reshapes can double an index at each step.
constexpr int kMaxIndexTerms = 48;

/// One position, in the variables of a root's domain, at which that root needs a stage.
struct Use {
  int root = -1;
  Indices indices;
  bool guarded = false;  ///< Only part of the root's domain needs it.
};

/// What computing one element would take if nothing upstream were stored.
struct Upstream {
  int cost = 0;
  int streams = 1;  ///< Loads from tensors as large as the stage.
  bool readsProduct = false;
  bool readsLeaves = true;     ///< All that it reads, through elementwise stages, are inputs and constants.
  bool readsConstants = true;  ///< The same, for constants alone.
};

int countTerms(const Index& index) {
  int count = 0;
  for (const Term& term : index.terms()) count += 1 + (term.digit ? countTerms(term.digit->value) : 0);
  return count;
}

bool mentions(const Indices& indices, size_t variable) {
  return std::ranges::any_of(indices,
                             [&](const Index& index) { return index.uses(static_cast<int>(variable)); });
}

/// The elements of a shape, not counting the axes whose extent is at most `ignored`.
double sizeAbove(const Shape& shape, int64_t ignored) {
  double size = 1;
  for (const int64_t extent : shape) size *= extent > ignored ? static_cast<double>(extent) : 1;
  return size;
}

class Inliner {
 public:
  Inliner(const StageTable& stages, bool fusing, bool prologues)
      : stages_(stages),
        fusing_(fusing),
        prologues_(prologues),
        nodes_(stages.size()),
        costs_(stages.size()),
        upstream_(stages.size()),
        updater_(stages.size(), -1),
        uses_(stages.size()),
        demands_(stages.size()),
        roots_(stages.size()) {
    for (const StageRef& stage : stages) measure(*stage);
  }

  Roots run(const std::vector<int>& results) {
    for (const int id : results) demands_[id] = "it is a result";
    for (size_t id = stages_.size(); id-- > 0;) {
      if (demands_[id] != nullptr || !uses_[id].empty()) visit(*stages_[id]);
    }
    return std::move(roots_);
  }

 private:
  void measure(const Stage& stage) {
    upstream_[stage.id] = {.readsLeaves = isLeaf(stage),
                           .readsConstants = stage.kind == Stage::Kind::Constant};
    if (isLeaf(stage)) return;
    nodes_[stage.id] = nodesOf(stage);
    Upstream total{.streams = 0};
    for (const Node* node : nodes_[stage.id]) {
      costs_[stage.id] += facts(node->op).cost + (node->stage && node->operands[0] ? 1 : 0);
      if (!node->stage) continue;
      const Upstream& source = upstream_[node->stage->id];
      if (numel(node->stage->shape) * 2 >= numel(stage.shape)) total.streams += source.streams;
      total.cost += source.cost;
      total.readsProduct |= source.readsProduct || node->stage->contraction;
      total.readsLeaves &= source.readsLeaves;
      total.readsConstants &= source.readsConstants;
    }
    if (stage.kind != Stage::Kind::Compute) return;
    upstream_[stage.id] = {std::min(total.cost + costs_[stage.id], kMaxKernelCost),
                           std::min(total.streams, 2), total.readsProduct, total.readsLeaves,
                           total.readsConstants};
  }

  void visit(const Stage& stage) {
    std::vector<Use> uses = distinct(std::move(uses_[stage.id]));
    const char* reason = whyStore(stage, uses);
    if (reason == nullptr) {
      for (const Use& use : uses) passDown(stage, use);
      return;
    }
    for (Use& use : uses) roots_[use.root]->reads.push_back({stage.id, std::move(use.indices)});
    if (isLeaf(stage)) return;
    roots_[stage.id] = Root{.reason = reason};
    // The operands of a routine keep their own variables.
    const bool isRoutine = stage.kind == Stage::Kind::Routine;
    if (numel(stage.domain) > 0) passDown(stage, {stage.id, isRoutine ? Indices() : variables(stage.domain)});
    if (stage.base) {
      demands_[stage.base->id] = "it is written to";
      updater_[stage.base->id] = stage.id;
    }
  }

  /// Makes the body of `stage`, at one position, part of a root.
  void passDown(const Stage& stage, const Use& use) {
    roots_[use.root]->cost += std::max(costs_[stage.id], 1);
    roots_[use.root]->hasWindow |= stage.window;
    if (!stage.strides.empty() && stage.shape.size() == stages_[use.root]->shape.size() &&
        use.indices == variables(stages_[use.root].shape()))
      roots_[use.root]->layout = stage.strides;
    for (const Node* node : nodes_[stage.id]) {
      if (!node->stage) continue;
      uses_[node->stage->id].push_back(
          {use.root, substitute(node->indices, use.indices), use.guarded || node->operands[0]});
    }
  }

  static std::vector<Use> distinct(std::vector<Use> uses) {
    if (uses.size() < 2) return uses;
    std::ranges::stable_sort(uses, {}, &Use::root);
    std::vector<Use> kept;
    for (Use& use : uses) {
      auto other = kept.rbegin();
      while (other != kept.rend() && other->root == use.root && other->indices != use.indices) ++other;
      if (other == kept.rend() || other->root != use.root) kept.push_back(std::move(use));
    }
    return kept;
  }

  /// Null if the stage can be inlined at all its uses.
  const char* whyStore(const Stage& stage, const std::vector<Use>& uses) const {
    if (demands_[stage.id] != nullptr) return demands_[stage.id];
    if (stage.kind != Stage::Kind::Compute) return "it is not elementwise";
    for (const Use& use : uses) {
      const Stage& root = *stages_[use.root];
      if (root.contraction && !stage.strides.empty()) return "a contraction reads it in another layout";
      if (!fusing_ && root.origin != stage.origin && !isView(stage)) return "fusion is off";
      if (root.contraction && !(isView(stage) ? isStrided(stage, use) : isPrologue(stage, use, uses.size())))
        return "a contraction reads it";
      if (root.kind == Stage::Kind::Routine && !isAffineView(stage, use)) return "a routine reads it";
      if (stage.window && root.kind != Stage::Kind::Compute)
        return "a window and a reduction need different loops";
      if (stage.window && use.guarded) return "a window is too long to compute under a guard";
      if (roots_[use.root]->cost + costs_[stage.id] > kMaxKernelCost)
        return "the kernel reached its size limit";
      if (std::ranges::any_of(use.indices,
                              [](const Index& index) { return countTerms(index) > kMaxIndexTerms; })) {
        return "its indices grew too complex";
      }
      if (readsTooLate(stage, use)) return "what it reads is about to be overwritten";
    }
    if (std::ranges::all_of(uses, [&](const Use& use) { return stages_[use.root]->contraction; }))
      return nullptr;
    // Kernels unroll tiny axes and share the work between the copies, so it is also counted without them.
    if (isCheap(stage, uses.size()) ||
        std::min(repeats(stage, uses, 1), repeats(stage, uses, kTinyExtent)) <= 1.25)
      return nullptr;
    return uses.size() == 1 ? "it is costly under a broadcast" : "several consumers would each compute it";
  }

  static bool isAffineView(const Stage& stage, const Use& use) {
    return isView(stage) &&
           std::ranges::all_of(substitute(stage.body->indices, use.indices), &Index::isAffine);
  }

  /// Whether a contraction should compute the stage as it packs its operand. That is so for a weight that was
  /// too narrow to fold, and for a cheap formula that has no earlier kernel to join.
  bool isPrologue(const Stage& stage, const Use& use, size_t useCount) const {
    const Stage& root = *stages_[use.root];
    const Upstream& upstream = upstream_[stage.id];
    const bool isProduct = root.domain.size() == root.shape.size() + 1;
    const bool pays = upstream.readsConstants
                          ? upstream.cost <= kMaxWeightCost
                          : upstream.readsLeaves && upstream.cost <= kCheapCost && useCount == 1 && isProduct;
    return prologues_ && pays && !use.guarded && isStrided(stage, use);
  }

  bool isStrided(const Stage& stage, const Use& use) const {
    Indices indices;
    for (const Node* node : nodes_[stage.id]) {
      if (node->stage && node->operands[0]) return false;
      for (Index& index : substitute(node->indices, use.indices)) indices.push_back(std::move(index));
    }
    Axes axes{stages_[use.root]->domain, std::vector<bool>(stages_[use.root]->domain.size())};
    return std::ranges::all_of(substitute(indices, axes.refine(indices)), &Index::isAffine);
  }

  /// Whether inlining would read a tensor after, or while, an Update writes to it. Storing a small stage
  /// first is cheaper than keeping a copy of the old tensor.
  bool readsTooLate(const Stage& stage, const Use& use) const {
    return std::ranges::any_of(nodes_[stage.id], [&](const Node* node) {
      const int updater = node->stage ? updater_[node->stage->id] : -1;
      if (updater < 0 || use.root < updater || numel(stage.shape) >= numel(node->stage->shape)) return false;
      return use.root > updater || substitute(node->indices, use.indices) != stages_[updater]->target;
    });
  }

  bool isCheap(const Stage& stage, size_t copies) const {
    const bool isCast = stage.body->op == Op::Cast && nodes_[stage.id].size() == 2;
    const Upstream& upstream = upstream_[stage.id];
    // A mask belongs in its product's epilogue, where an attention can see what it hides.
    if (stage.body->op == Op::Select && upstream.readsProduct) return false;
    return isView(stage) || isCast ||
           (upstream.streams <= 1 && upstream.cost * std::max<size_t>(copies, 2) <= kCheapCost);
  }

  /// How many times over the uses would compute the stage, leaving out axes of extent at most `ignored`.
  double repeats(const Stage& stage, const std::vector<Use>& uses, int64_t ignored) const {
    const double size = sizeAbove(stage.shape, ignored);
    const auto areAlike = [&](const Use& a, const Use& b) {
      for (size_t dim = 0; dim < stage.shape.size(); ++dim) {
        if (stage.shape[dim] > ignored && a.indices[dim] != b.indices[dim]) return false;
      }
      return true;
    };
    double total = 0;
    for (size_t k = 0; k < uses.size(); ++k) {
      bool shared = false;
      for (size_t j = k; j-- > 0 && uses[j].root == uses[k].root && !shared;)
        shared = areAlike(uses[j], uses[k]);
      if (shared || isHoisted(uses[k])) continue;
      const double iterations = sizeAbove(stages_[uses[k].root]->domain, ignored);
      total += uses[k].guarded && uses.size() == 1 && !isBroadcast(uses[k]) ? std::min(iterations, size)
                                                                            : iterations;
    }
    return total / size;
  }

  bool isHoisted(const Use& use) const {
    const Stage& root = *stages_[use.root];
    int64_t run = 1;
    for (size_t axis = root.domain.size(); axis-- > 0 && !mentions(use.indices, axis);)
      run *= root.domain[axis];
    return root.kind == Stage::Kind::Compute && run >= kHoistedRun;
  }

  bool isBroadcast(const Use& use) const {
    const Shape& domain = stages_[use.root]->domain;
    for (size_t axis = 0; axis < domain.size(); ++axis) {
      if (domain[axis] > kTinyExtent && !mentions(use.indices, axis)) return true;
    }
    return false;
  }

  const StageTable& stages_;
  bool fusing_;
  bool prologues_;
  // All by stage id.
  std::vector<std::vector<const Node*>> nodes_;
  std::vector<int> costs_;
  std::vector<Upstream> upstream_;
  std::vector<int> updater_;  ///< The first live Update that has this stage as its base.
  std::vector<std::vector<Use>> uses_;
  std::vector<const char*> demands_;  ///< Why the stage must be in memory, whatever its uses.
  Roots roots_;
};

}  // namespace

Roots chooseRoots(const StageTable& stages, const std::vector<int>& results, bool fusing, bool prologues) {
  return Inliner(stages, fusing, prologues).run(results);
}

}  // namespace frit
