// The pipeline, in order.
#include "runtime/plan.h"

#include "base/error.h"
#include "contraction/attention.h"
#include "lower/lower_graph.h"
#include "runtime/arguments.h"
#include "runtime/interpreted.h"

namespace frit {

int64_t Plan::ownBytes() const {
  int64_t bytes = executable->bytes();
  for (const auto& constant : constants)
    bytes += constant.use_count() == 1 ? constant->numel() * elementSize(constant->dtype()) : 0;
  return bytes;
}

Plan makePlan(const AnnotatedGraph& annotated, const CallArguments& passed, FoldedConstants& folded,
              BackendJob* job, bool compiles) {
  static Counter& plans = counter("plans");
  ++plans;
  Plan plan;

  // Run the graph on stages instead of data. That infers shapes, applies overrides, decomposes composite
  // ops, and removes mutation.
  Program program =
      lowerGraph(annotated.graph, inputOperands(annotated, passed.inputs), annotated.device.kind);
  plan.readFloats = program.readFloats;
  for (const std::string& name : program.counters) plan.counters.push_back(&counter(name));
  for (const StageRef& output : program.outputs)
    plan.outputs.push_back({output.shape(), output.dtype(), output->quantization});

  // Say where each result must end up, and which inputs that memory also holds.
  std::vector<Result> results = bindResults(annotated, passed, program);
  plan.extents = argumentExtents(passed, results);

  // Compute, once, what depends only on bound constants.
  plan.constants = folded.fold(program, *annotated.devices);

  // Inline, group, place in memory and normalise.
  BackendJob made{fuse(program, results, annotated.fusing), annotated.device,
                  argumentFacts(annotated, passed, program), program.file, program.origins};

  // On the CPU, attention runs without storing its scores.
  if (annotated.fusing && annotated.device.kind == Device::CPU) linkAttention(made.schedule, results);

  // Tune each kernel, and look it up or else print and compile it.
  if (compiles && annotated.device.kind == Device::CPU && !annotated.devices->hostCompiler().available()) {
    warnOnce(annotated.devices->hostCompiler().whyUnavailable());
    plan.executable = makeInterpreted(std::move(program), std::move(results));
  } else if (compiles) {
    plan.executable = annotated.devices->backend(annotated.device).compile(made);
  }
  if (job != nullptr) *job = std::move(made);
  return plan;
}

}  // namespace frit
