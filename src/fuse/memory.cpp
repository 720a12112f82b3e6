#include "fuse/memory.h"

#include <algorithm>
#include <map>

namespace frit {
namespace {

/// Whether a read keeps every dimension in its place, but shifts or computes its positions along some, as
/// padding and resizing do.
bool resamples(const Stage& stage, const Read& read) {
  const Indices own = variables(stage.shape);
  const auto keepsPlace = [](const Index& index, const Index& variable) {
    return !index.isAffine() || index - index.constant() == variable;
  };
  return std::ranges::equal(read.indices, own, keepsPlace);
}

/// Whether the stage writes a block of a tensor that has no values yet, as a long `cat` does.
bool isFirstPiece(const Stage& stage) {
  return !stage.base && stage.target == variables(stage.domain) && numel(stage.domain) > 0;
}

class MemoryPlanner {
 public:
  MemoryPlanner(Partition& partition, Schedule& schedule)
      : partition_(partition),
        stages_(partition.stages),
        locations_(partition.locations),
        schedule_(schedule),
        writer_(stages_.size(), -1),
        lastReader_(stages_.size(), -1),
        isResult_(stages_.size()),
        asFactor_(stages_.size()) {
    locations_.resize(stages_.size());
    for (int index = 0; index < static_cast<int>(partition.groups.size()); ++index) {
      for (const Member& member : partition.groups[index].members) {
        writer_[member.stage] = index;
        for (const Read& read : readsOf(member.stage)) lastReader_[read.stage] = index;
        if (const auto& base = stages_[member.stage]->base) lastReader_[base->id] = index;
        noteFactors(*stages_[member.stage]);
      }
    }
  }

  void run(const std::vector<Result>& results) {
    for (const Result& result : results) isResult_[result.value->id] = true;
    placeLeaves();
    std::vector<const Result*> deferred;
    for (const Result& result : results) {
      if (canWriteDirectly(result)) {
        placeChain(result.value->id, argumentLocation(result));
      } else {
        deferred.push_back(&result);
      }
    }
    for (size_t id = writer_.size(); id-- > 0;) {
      if (locations_[id].buffer >= 0 || !(isResult_[id] || lastReader_[id] > writer_[id]) ||
          !partition_.roots[id])
        continue;
      placeChain(static_cast<int>(id), {addBuffer({}, *stages_[id])});
    }
    for (const Result& result : results) layOutSourcesOf(*stages_[result.value->id]);
    chooseLayouts();
    addCopies(deferred);
  }

 private:
  const std::vector<Read>& readsOf(int stage) const { return partition_.roots[stage]->reads; }

  /// A product reads a factor fastest if the dimensions that it sums over come last, as the heads of an
  /// attention then do. That is noted where they include the last one anyway.
  void noteFactors(const Stage& stage) {
    if (!stage.contraction || stage.domain.size() != stage.shape.size() + 1) return;
    const auto isSummed = [&](const Index& index) {
      return index.uses(static_cast<int>(stage.shape.size()));
    };
    for (const Read& read : readsOf(stage.id)) {
      if (std::ranges::count_if(read.indices, isSummed) < 2 || !isSummed(read.indices.back())) continue;
      const Shape& shape = stages_[read.stage].shape();
      Shape steps = contiguousStrides(shape);
      for (size_t dim = 0; dim < steps.size(); ++dim)
        steps[dim] += isSummed(read.indices[dim]) ? 0 : numel(shape);
      asFactor_[read.stage] = denseStrides(shape, steps);
    }
  }

  int addBuffer(Buffer buffer, const Stage& stage) {
    buffer.dtype = stage.dtype;
    buffer.shape = stage.shape;
    schedule_.buffers.push_back(std::move(buffer));
    return static_cast<int>(schedule_.buffers.size()) - 1;
  }

  void placeLeaves() {
    for (const StageRef& stage : stages_) {
      if (!isLeaf(*stage) || lastReader_[stage->id] < 0) continue;
      const bool isInput = stage->kind == Stage::Kind::Input;
      if (isInput) inputs_.emplace(stage->argument, stage->id);
      const int buffer = addBuffer({.kind = isInput ? Buffer::Kind::Argument : Buffer::Kind::Constant,
                                    .argument = stage->argument,
                                    .tensor = stage->tensor,
                                    .content = stage->digest},
                                   *stage);
      locations_[stage->id] = {buffer, stage->strides};
    }
  }

  Location argumentLocation(const Result& result) {
    // An argument that is read and written is one buffer, so that kernels can tell that they run in place.
    for (const int argument : result.sameAs) {
      if (inputs_.contains(argument)) return locations_[inputs_.at(argument)];
    }
    return {addBuffer({.kind = Buffer::Kind::Argument, .argument = result.argument}, *result.value),
            result.strides};
  }

  /// Whether `writer` can overwrite `old` element by element: nothing reads `old` later, and each iteration
  /// of the writer's own group reads only the element that it then writes.
  bool canOverwrite(int writer, int old) const {
    if (lastReader_[old] != writer_[writer]) return lastReader_[old] < writer_[writer];
    const Group& group = partition_.groups[writer_[writer]];
    if (group.kind == FusedKernel::Kind::Routine) return false;
    const Member& own = *std::ranges::find(group.members, writer, &Member::stage);
    const Shape strides = contiguousStrides(stages_[old].shape());
    const Index written = linearize(writtenIndices(*stages_[writer], own.position), strides);
    for (const Member& member : group.members) {
      for (const Read& read : readsOf(member.stage)) {
        if (read.stage != old) continue;
        if (group.hasLoop() || written.dependsOnData()) return false;
        if (linearize(substitute(read.indices, member.position), strides) != written) return false;
      }
    }
    return true;
  }

  /// The stage whose buffer an Update takes over, or -1.
  int reusedBase(int id) const {
    const auto& base = stages_[id]->base;
    return base && !isLeaf(*stages_[base->id]) && !isResult_[base->id] && canOverwrite(id, base->id)
               ? base->id
               : -1;
  }

  /// Whether a result can be computed in its argument's memory, though that memory also holds inputs.
  bool canWriteDirectly(const Result& result) const {
    int first = result.value->id;
    while (reusedBase(first) >= 0) first = reusedBase(first);
    const auto& base = stages_[first]->base;
    return std::ranges::all_of(result.overlaps, [&](int argument) {
      if (!inputs_.contains(argument)) return true;
      const int input = inputs_.at(argument);
      if (lastReader_[input] < writer_[first]) return true;
      return std::ranges::count(result.sameAs, argument) > 0 && (!base || base->id == input) &&
             canOverwrite(first, input);
    });
  }

  void placeChain(int id, const Location& location) {
    for (; id >= 0; id = reusedBase(id)) locations_[id] = location;
  }

  /// A stage is laid out like the first tensor of its own size that it reads, so that both stream in order.
  Shape preferredLayout(const Stage& stage) const {
    if (!stage.strides.empty()) return stage.strides;
    if (const Shape& wish = partition_.roots[stage.id]->layout; !wish.empty() && !stage.base)
      return denseStrides(stage.shape, wish);
    if (stage.contraction && !asFactor_[stage.id].empty()) return asFactor_[stage.id];
    if (stage.base) return denseStrides(stage.shape, locations_[stage.base->id].strides);
    if (stage.kind == Stage::Kind::Update && !isFirstPiece(stage)) return contiguousStrides(stage.shape);
    for (const Read& read : readsOf(stage.id)) {
      const Index offset = linearize(read.indices, locations_[read.stage].strides);
      Shape steps(stage.shape.size());
      bool spans = offset.isAffine();
      for (size_t dim = 0; dim < steps.size(); ++dim) {
        steps[dim] = offset.coefficient(static_cast<int>(dim));
        spans = spans && (steps[dim] != 0 || stage.shape[dim] == 1);
      }
      if (spans) return denseStrides(stage.shape, steps);
      if (resamples(stage, read)) return denseStrides(stage.shape, locations_[read.stage].strides);
    }
    return contiguousStrides(stage.shape);
  }

  /// Gathering across a layout is slow, so what a result enlarges is turned while it is small.
  void layOutSourcesOf(const Stage& result) {
    if (!partition_.roots[result.id] || locations_[result.id].strides.empty()) return;
    for (const Read& read : readsOf(result.id)) {
      const StageRef& source = stages_[read.stage];
      if (source->kind == Stage::Kind::Compute && locations_[read.stage].strides.empty() &&
          source.numel() < numel(result.shape) && !std::ranges::all_of(read.indices, &Index::isAffine) &&
          resamples(result, read))
        locations_[read.stage].strides = denseStrides(source.shape(), locations_[result.id].strides);
    }
  }

  void chooseLayouts() {
    for (const StageRef& stage : stages_) {
      Location& location = locations_[stage->id];
      if (!partition_.roots[stage->id] || !location.strides.empty()) continue;
      const int base = reusedBase(stage->id);
      location.strides = base >= 0 ? locations_[base].strides : preferredLayout(*stage);
    }
  }

  Group copyInto(int source, Location location, const char* reason) {
    const int id = partition_.addCopy(stages_[source]);
    partition_.roots.emplace_back(Root{.reads = {{source, variables(stages_[source].shape())}}});
    locations_.push_back(std::move(location));
    Group group = groupOf(*stages_[id]);
    group.ending = reason;
    return group;
  }

  void addCopies(const std::vector<const Result*>& deferred) {
    std::vector<Group> groups;
    for (Group& group : partition_.groups) {
      const int id = group.members[0].stage;
      const std::shared_ptr<const Stage> base = stages_[id]->base;
      if (base && locations_[base->id].buffer != locations_[id].buffer) {
        groups.push_back(
            copyInto(base->id, locations_[id], "it copies a tensor whose old values are still needed"));
      }
      groups.push_back(std::move(group));
    }
    for (const Result* result : deferred) {
      groups.push_back(
          copyInto(result->value->id, argumentLocation(*result), "it overwrites an input, so it runs last"));
    }
    partition_.groups = std::move(groups);
  }

  Partition& partition_;
  const StageTable& stages_;
  std::vector<Location>& locations_;
  Schedule& schedule_;
  std::map<int, int> inputs_;  ///< From argument to stage, for the inputs that are read.
  // By stage id. Groups go by their position, and -1 is none.
  std::vector<int> writer_;
  std::vector<int> lastReader_;
  std::vector<bool> isResult_;
  std::vector<Shape> asFactor_;  ///< The strides that a product would like. Empty if none has a wish.
};

}  // namespace

int Partition::addCopy(const StageRef& source) {
  const StageRef copy = reinterpret(source, source.dtype(), source->quantization);
  copy->id = static_cast<int>(stages.size());
  copy->origin = source->origin;
  stages.push_back(copy);
  return copy->id;
}

void planMemory(Partition& partition, const std::vector<Result>& results, Schedule& schedule) {
  MemoryPlanner(partition, schedule).run(results);
}

}  // namespace frit
