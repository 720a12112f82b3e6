// The pipeline, in order.
#include "runtime/plan.h"

#include <limits>
#include <utility>

#include "base/error.h"
#include "base/tensor.h"
#include "contraction/attention.h"
#include "contraction/expansion.h"
#include "fuse/workspace.h"
#include "lower/lower_graph.h"
#include "runtime/arguments.h"
#include "runtime/control/loop.h"
#include "runtime/interpreted.h"
#include "runtime/reports/shown.h"

namespace frit {
namespace {

class Planner {
 public:
  Planner(const AnnotatedGraph& annotated, FoldedConstants& folded, BackendJob* job, bool compiles)
      : annotated_(annotated),
        folded_(folded),
        job_(job),
        compiles_(compiles),
        inputs_(static_cast<int>(annotated.inputs.size())) {}

  Plan run(const CallArguments& passed) && {
    // Run the graph on stages instead of data. That infers shapes, applies overrides, decomposes composite
    // ops, and removes mutation. It stops at a size or a choice that depends on data.
    Cuts cuts{.answers = passed.answers};
    std::vector<Operand> operands = inputOperands(annotated_, passed.inputs);
    Program program = annotated_.lower
                          ? annotated_.lower(std::move(operands), cuts)
                          : lowerGraph(annotated_.graph, std::move(operands), annotated_.device.kind, &cuts);
    plan_.readFloats = program.readFloats;
    plan_.open = cuts.open;
    plan_.random = cuts.random;
    facts_ = argumentFacts(annotated_, passed, program);
    if (job_ != nullptr) *job_ = {.device = annotated_.device, .arguments = facts_, .file = program.file};

    // Plan a segment up to each cut. Most graphs have none.
    if (passed.stored != nullptr || cuts.random || !cuts.made.empty()) {
      plan_.stored = passed.stored != nullptr ? *passed.stored : StoredStages(inputs_, annotated_.device);
      plan_.stored->supply(program);
      for (const Cut& cut : cuts.made) planSegment(program, cut, *plan_.stored);
      if (cuts.open) return std::move(plan_);
      releaseAfterLastUse(plan_.segments, program);
    }
    for (const std::string& name : program.counters) plan_.counters.push_back(&counter(name));
    for (const StageRef& output : program.outputs)
      plan_.outputs.push_back({output.shape(), output.dtype(), output->quantization});

    // Say where each result must end up, and which inputs that memory also holds.
    std::vector<Result> results = bindResults(annotated_, passed, program);
    plan_.extents = argumentExtents(passed, results);
    for (Result& result : results) result.argument += result.argument >= inputs_ ? hiddenArguments() : 0;

    foldConstants(program);
    plan_.executable = compile(program, std::move(results), nullptr);
    return std::move(plan_);
  }

 private:
  /// Computes, once, what depends only on bound constants.
  void foldConstants(Program& program) {
    for (auto& constant : folded_.fold(program, *annotated_.devices))
      plan_.constants.push_back(std::move(constant));
  }

  std::unique_ptr<Executable> compile(Program& program, std::vector<Result> results, const char* ending) {
    // Inline, group, place in memory and normalise.
    BackendJob made{fuse(program, results, annotated_.fusing, annotated_.device.kind == Device::CPU),
                    annotated_.device,
                    facts_,
                    program.file,
                    program.origins,
                    annotated_.precision};
    made.arguments.insert(made.arguments.begin() + inputs_, hiddenArguments(), {});
    for (int word = 0; plan_.stored && word < kRandomKeyWords; ++word)
      made.arguments[inputs_ + word].isScalar = true;

    // On the CPU, an attention's scores and a mobile block's wide image exist a band at a time, and results
    // take the place of dead operands.
    if (annotated_.fusing && annotated_.device.kind == Device::CPU) {
      linkAttention(made.schedule, results, annotated_.precision != Precision::Exact);
      linkExpansions(made.schedule);
      shareWorkspace(made.schedule, true);
    }

    // Tune each kernel, and look it up or else print and compile it.
    std::unique_ptr<Executable> executable = compiles_ ? annotated_.devices->compile(made) : nullptr;
    if (compiles_ && !executable) executable = makeInterpreted(program, std::move(results));
    if (job_ != nullptr) appendShown(*job_, std::move(made), inputs_, inputs_ + hiddenArguments(), ending);
    return executable;
  }

  void planSegment(Program& program, const Cut& cut, StoredStages& stored) {
    // For now the program gives only what the segment stores.
    std::vector<StageRef> outputs = std::exchange(program.outputs, stagesToStore(program, cut));
    std::vector<WriteBack> writeBacks = std::exchange(program.writeBacks, {});
    foldConstants(program);
    Segment& segment = plan_.segments.emplace_back();
    std::vector<Result> results = stored.store(program, program.outputs, cut, facts_, segment);
    const char* ending = cut.loop ? "a loop follows" : "the rest is planned once its result is known";
    if (!results.empty()) segment.executable = compile(program, std::move(results), ending);
    if (cut.loop) {
      BackendJob body;
      segment.loop = std::make_shared<LoopPlan>(annotated_, *cut.loop, segment.operands,
                                                job_ != nullptr ? &body : nullptr, compiles_);
      if (job_ != nullptr)
        appendShown(*job_, std::move(body), 0, std::numeric_limits<int>::max(), "it ends a step of the loop");
    }
    program.outputs = std::move(outputs);
    program.writeBacks = std::move(writeBacks);
    stored.supply(program);
  }

  /// Those between the inputs and the outputs: see segments.h.
  int hiddenArguments() const { return plan_.stored ? plan_.stored->arguments() - inputs_ : 0; }

  const AnnotatedGraph& annotated_;
  FoldedConstants& folded_;
  BackendJob* job_;
  bool compiles_;
  int inputs_;
  std::vector<ArgumentFacts> facts_;
  Plan plan_;
};

}  // namespace

int64_t Plan::ownBytes() const {
  int64_t bytes = executable ? executable->bytes() : 0;
  for (const Segment& segment : segments) bytes += segment.executable ? segment.executable->bytes() : 0;
  for (const auto& constant : constants) bytes += constant.use_count() == 1 ? bytesOf(*constant) : 0;
  return bytes;
}

void Plan::settle() const {
  for (const Segment& segment : segments) {
    if (segment.executable) segment.executable->settle();
  }
  if (executable) executable->settle();
}

Plan makePlan(const AnnotatedGraph& annotated, const CallArguments& passed, FoldedConstants& folded,
              BackendJob* job, bool compiles) {
  static Counter& plans = counter("plans");
  ++plans;
  return Planner(annotated, folded, job, compiles).run(passed);
}

}  // namespace frit
