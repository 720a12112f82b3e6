#include "fuse/grouping.h"

#include <algorithm>
#include <numeric>

namespace frit {
namespace {

/// How many of the groups that a root reads from it may try to join. This keeps the sweep linear.
constexpr size_t kMaxCandidates = 4;

Index flatOffset(const Stage& stage, const Indices& indices) {
  return linearize(indices, contiguousStrides(stage.shape));
}

bool isScatter(const Stage& stage) { return std::ranges::any_of(stage.target, &Index::dependsOnData); }

bool isReducedVariable(const Stage& stage, size_t variable) {
  if (stage.kind == Stage::Kind::Scan) return static_cast<int>(variable) == stage.axis;
  if (stage.kind != Stage::Kind::Update) return variable >= stage.shape.size();
  // A scatter runs in parallel along the variables that keep its writes apart.
  return isScatter(stage) && std::ranges::none_of(stage.target, [&](const Index& index) {
           return index.terms().size() == 1 && index.terms()[0].variable == static_cast<int>(variable);
         });
}

/// Solves `read(own variables) = known(group's axes)` for the own variables, by peeling off digits. Variables
/// that `read` lacks take the axes that `known` lacks, in order. The caller checks the answer.
Indices solvePosition(const Axes& own, const Index& read, const Axes& group, const Index& known) {
  Indices solution(own.size());
  std::vector<Term> terms = read.terms();
  std::ranges::sort(terms, std::greater{}, &Term::coefficient);
  Index rest = known - known.constant();
  for (const Term& term : terms) {
    solution[term.variable] = rest / term.coefficient;
    rest = rest % term.coefficient;
  }
  for (size_t axis = 0; axis < group.size(); ++axis) {
    if (!known.uses(static_cast<int>(axis))) rest = rest * group.extents[axis] + group.variable(axis);
  }
  for (size_t axis = own.size(); axis-- > 0;) {
    if (read.uses(static_cast<int>(axis))) continue;
    solution[axis] = rest % own.extents[axis];
    rest = rest / own.extents[axis];
  }
  return solution;
}

class Grouper {
 public:
  Grouper(const StageTable& stages, const Roots& roots, bool fusing)
      : stages_(stages),
        roots_(roots),
        fusing_(fusing),
        places_(stages.size()),
        lastReader_(stages.size(), -1) {}

  std::vector<Group> run() {
    for (const StageRef& stage : stages_) {
      if (roots_[stage->id] && numel(stage->domain) > 0) place(*stage);
    }
    std::ranges::sort(groups_, {}, &Open::time);
    std::vector<Group> ordered;
    for (Open& open : groups_) {
      if (open.group.ending == nullptr) open.group.ending = roots_[open.group.members.back().stage]->reason;
      ordered.push_back(std::move(open.group));
    }
    return ordered;
  }

 private:
  struct Open {
    Group group;
    int time = 0;
    int cost = 0;
    bool isRead = false;  ///< By another group.
  };

  struct Place {
    int group = -1;
    int member = -1;
  };

  void place(const Stage& stage) {
    const std::vector<Read>& reads = roots_[stage.id]->reads;
    std::vector<int> sources;
    for (const Read& read : reads) {
      const int group = places_[read.stage].group;
      if (group >= 0 && std::ranges::find(sources, group) == sources.end()) sources.push_back(group);
    }
    if (stage.base && places_[stage.base->id].group >= 0) sources.push_back(places_[stage.base->id].group);
    std::ranges::sort(sources, std::greater{}, [&](int group) { return groups_[group].time; });

    int home = stage.kind == Stage::Kind::Routine ? -1 : joinAny(stage, sources);
    if (home < 0) {
      home = static_cast<int>(groups_.size());
      groups_.push_back({groupOf(stage), ++clock_});
    }
    if (stage.kind == Stage::Kind::Update) lastUpdate_ = clock_;
    groups_[home].cost += roots_[stage.id]->cost;
    // For a contraction it tells of the sums, whatever the epilogue reads.
    if (stage.contraction || groups_[home].group.kind != FusedKernel::Kind::Contraction)
      groups_[home].group.hasWindow |= roots_[stage.id]->hasWindow;
    places_[stage.id] = {home, static_cast<int>(groups_[home].group.members.size()) - 1};
    for (const int source : sources) groups_[source].isRead = groups_[source].isRead || source != home;
    for (const Read& read : reads) {
      if (spansDomain(stage, read)) lastReader_[read.stage] = stage.id;
    }
  }

  /// Tries the groups that `stage` reads from, and then those that read the same tensor as it does.
  int joinAny(const Stage& stage, const std::vector<int>& sources) {
    const int earliest = sources.empty() ? 0 : groups_[sources[0]].time;
    const auto attempt = [&](int index, const Read& read, int partner, const Indices& partnerIndices) {
      Open& open = groups_[index];
      // No cycle can form: the group runs after all that `stage` needs, or it can move there.
      const bool movable = !open.isRead && open.time > lastUpdate_;
      if (open.time < earliest && !movable) return "its consumer also needs a later group";
      const Index known = flatOffset(*stages_[read.stage], substitute(partnerIndices, positionOf(partner)));
      const char* refusal = join(index, stage, flatOffset(*stages_[read.stage], read.indices), known);
      if (refusal == nullptr && open.time < earliest) open.time = ++clock_;
      return refusal;
    };

    const std::vector<Read>& reads = roots_[stage.id]->reads;
    for (size_t k = 0; k < std::min(sources.size(), kMaxCandidates); ++k) {
      const Read* largest = nullptr;
      for (const Read& read : reads) {
        if (places_[read.stage].group != sources[k]) continue;
        if (largest == nullptr || stages_[read.stage].numel() > stages_[largest->stage].numel())
          largest = &read;
      }
      if (largest == nullptr) continue;
      const char* refusal =
          attempt(sources[k], *largest, largest->stage, variables(stages_[largest->stage].shape()));
      if (refusal == nullptr) return sources[k];
      if (groups_[sources[k]].group.ending == nullptr) groups_[sources[k]].group.ending = refusal;
    }
    for (const Read& read : reads) {
      const int sibling = lastReader_[read.stage];
      if (sibling < 0 || !spansDomain(stage, read)) continue;
      const Read& shared = *std::ranges::find_if(roots_[sibling]->reads, [&](const Read& other) {
        return other.stage == read.stage && spansDomain(*stages_[sibling], other);
      });
      if (attempt(places_[sibling].group, read, sibling, shared.indices) == nullptr)
        return places_[sibling].group;
    }
    return -1;
  }

  const Indices& positionOf(int stage) const {
    return groups_[places_[stage].group].group.members[places_[stage].member].position;
  }

  /// Whether a read moves along every axis of its root, so that sharing it saves a pass over memory.
  static bool spansDomain(const Stage& stage, const Read& read) {
    for (size_t axis = 0; axis < stage.domain.size(); ++axis) {
      const auto moves = [&](const Index& index) { return index.uses(static_cast<int>(axis)); };
      if (stage.domain[axis] > 1 && std::ranges::none_of(read.indices, moves)) return false;
    }
    return !stage.contraction && stage.kind != Stage::Kind::Routine;
  }

  const char* whyApart(const Open& open, const Stage& stage) const {
    const Stage& first = *stages_[open.group.members[0].stage];
    if (!fusing_ && first.origin != stage.origin) return "fusion is off";
    if (first.kind == Stage::Kind::Routine) return "a routine is a kernel of its own";
    if (stage.contraction) return "a contraction reads it";
    if (first.kind == Stage::Kind::Update || stage.kind == Stage::Kind::Update)
      return "an in-place write is a kernel of its own";
    if (open.group.kind == FusedKernel::Kind::Serial || stage.kind == Stage::Kind::Fold ||
        stage.kind == Stage::Kind::Scan) {
      return "a scan or fold is a kernel of its own";
    }
    const bool reduces = open.group.kind == FusedKernel::Kind::Plain && open.group.hasLoop();
    if (stage.kind == Stage::Kind::Reduce ? open.group.hasWindow : reduces && roots_[stage.id]->hasWindow)
      return "a window and a reduction need different loops";
    if (open.cost + roots_[stage.id]->cost > kMaxKernelCost) return "the kernel reached its size limit";
    return nullptr;
  }

  /// Adds `stage` to a group, placed so that its offset `read` is the group's offset `known`. Returns null,
  /// or else why it cannot join.
  const char* join(int index, const Stage& stage, const Index& read, const Index& known) {
    if (const char* reason = whyApart(groups_[index], stage)) return reason;
    const char* const elsewhere = "its consumer reads it at other positions";
    Group& group = groups_[index].group;

    // Split the stage's own axes until its reads of the group are affine, and then the group's axes until
    // the stage's position is.
    Group own = groupOf(stage);
    Indices inner{read};
    for (const Read& other : roots_[stage.id]->reads) {
      if (places_[other.stage].group == index)
        inner.push_back(flatOffset(*stages_[other.stage], other.indices));
    }
    own.substituteAxes(own.axes.refine(substitute(inner, own.members[0].position)));
    const Index ownRead = substitute(read, own.members[0].position);
    const auto backwards = [](const Term& term) { return term.coefficient < 0; };
    if (!ownRead.isAffine() || std::ranges::any_of(ownRead.terms(), backwards)) return elsewhere;

    Axes axes = group.axes;
    Indices position = substitute(own.members[0].position, solvePosition(own.axes, ownRead, axes, known));
    const Indices old = axes.refine(position);
    position = substitute(position, old);
    for (size_t dim = 0; dim < position.size(); ++dim) {
      // Digits can add up to an affine offset, though no split makes axes of them.
      if (!position[dim].isAffine()) return elsewhere;
      if (position[dim].range().low < 0 || position[dim].range().high >= stage.domain[dim]) return elsewhere;
    }
    if (!isBijection(linearize(position, contiguousStrides(stage.domain)), numel(stage.domain)))
      return elsewhere;
    if (const char* reason = matchLoops(group, stage, position, axes)) return reason;
    for (const Read& other : roots_[stage.id]->reads) {
      if (places_[other.stage].group != index) continue;
      const Stage& member = *stages_[other.stage];
      const Indices written = substitute(writtenIndices(member, positionOf(member.id)), old);
      if (flatOffset(member, substitute(other.indices, position)) != flatOffset(member, written))
        return elsewhere;
    }

    group.axes = std::move(axes);
    group.substituteAxes(old);
    group.members.push_back({stage.id, std::move(position)});
    return nullptr;
  }

  /// Checks that a stage at `position` spans the right axes. The first reduction marks the reduced ones.
  static const char* matchLoops(const Group& group, const Stage& stage, const Indices& position, Axes& axes) {
    std::vector<bool> used(axes.size());
    std::vector<bool> reduced(axes.size());
    for (size_t dim = 0; dim < position.size(); ++dim) {
      for (const Term& term : position[dim].terms()) {
        used[term.variable] = true;
        reduced[term.variable] = dim >= stage.shape.size();
      }
    }
    const bool spansAll = std::ranges::count(used, false) == 0;
    if (spansAll && group.kind == FusedKernel::Kind::Contraction)
      return "only an epilogue follows a contraction";
    if (stage.kind == Stage::Kind::Reduce) {
      if (!spansAll || (group.hasLoop() && reduced != axes.reduced)) return "its consumer reduces other axes";
      axes.reduced = reduced;
    }
    used.flip();
    return spansAll || used == axes.reduced ? nullptr : "its consumer has another shape";
  }

  const StageTable& stages_;
  const Roots& roots_;
  bool fusing_;
  std::vector<Open> groups_;
  std::vector<Place> places_;    ///< By stage id.
  std::vector<int> lastReader_;  ///< By stage id: the latest root whose domain a read of it spans.
  int clock_ = 0;
  int lastUpdate_ = 0;  ///< No group moves past an Update, which may overwrite what it reads.
};

}  // namespace

bool Group::hasLoop() const { return std::ranges::count(axes.reduced, true) > 0; }

void Group::substituteAxes(const Indices& old) {
  if (old.empty()) return;
  for (Member& member : members) member.position = substitute(member.position, old);
}

Group groupOf(const Stage& stage) {
  Group group{.members = {{stage.id}}};
  if (stage.contraction) group.kind = FusedKernel::Kind::Contraction;
  if (stage.kind == Stage::Kind::Routine) group.kind = FusedKernel::Kind::Routine;
  if (stage.kind == Stage::Kind::Fold || stage.kind == Stage::Kind::Scan || isScatter(stage)) {
    group.kind = FusedKernel::Kind::Serial;
  }
  for (size_t variable = 0; variable < stage.domain.size(); ++variable) {
    group.members[0].position.push_back(
        group.axes.append(stage.domain[variable], isReducedVariable(stage, variable)));
  }
  return group;
}

Indices writtenIndices(const Stage& stage, const Indices& position) {
  if (stage.kind == Stage::Kind::Update) return substitute(stage.target, position);
  return {position.begin(), position.begin() + static_cast<ptrdiff_t>(stage.shape.size())};
}

std::vector<Group> formGroups(const StageTable& stages, const Roots& roots, bool fusing) {
  return Grouper(stages, roots, fusing).run();
}

}  // namespace frit
