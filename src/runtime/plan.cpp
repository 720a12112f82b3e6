// The pipeline, in order.
#include "runtime/plan.h"

#include "base/error.h"
#include "contraction/attention.h"
#include "lower/lower_graph.h"
#include "runtime/arguments.h"
#include "runtime/interpreted.h"

namespace frit {

Plan makePlan(const Subject& subject, const Request& request, FoldedConstants& folded, Blueprint* blueprint,
              bool compiles) {
  static Counter& plans = counter("plans");
  ++plans;
  Plan plan;

  // Run the graph on stages instead of data. That infers shapes, applies overrides, decomposes composite
  // ops, and removes mutation.
  Program program = lowerGraph(subject.graph, inputOperands(subject, request.inputs), subject.device.kind);
  plan.readFloats = program.readFloats;
  for (const std::string& name : program.counters) plan.counters.push_back(&counter(name));
  for (const StageRef& output : program.outputs)
    plan.outputs.push_back({output.shape(), output.dtype(), output->quantization});

  // Say where each result must end up, and which inputs that memory also holds.
  std::vector<Result> results = bindResults(subject, request, program);
  plan.extents = argumentExtents(request, results);

  // Compute, once, what depends only on bound constants.
  plan.constants = folded.fold(program, *subject.devices);

  // Inline, group, place in memory and normalise.
  Blueprint made{fuse(program, results, subject.fusing), subject.device,
                 argumentFacts(subject, request, program), program.file, program.origins};

  // On the CPU, attention runs without storing its scores.
  if (subject.fusing && subject.device.kind == Device::CPU) linkAttention(made.schedule, results);

  // Tune each kernel, and look it up or else print and compile it.
  if (compiles && subject.device.kind == Device::CPU && !subject.devices->hostCompiler().available()) {
    warnOnce(subject.devices->hostCompiler().whyUnavailable());
    plan.executable = makeInterpreted(std::move(program), std::move(results));
  } else if (compiles) {
    plan.executable = subject.devices->backend(subject.device).compile(made);
  }
  if (blueprint != nullptr) *blueprint = std::move(made);
  return plan;
}

}  // namespace frit
