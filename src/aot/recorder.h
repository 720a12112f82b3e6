// The back end of a build.
#pragma once

#include "aot/contents.h"
#include "runtime/plan.h"

namespace frit::aot {

/// Annotates `graph` with devices that show each job to `record`. Few of their plans ever run, so one is
/// compiled for this machine only when it does. With `constants` there are many, and they share the unfused
/// kernel.
AnnotatedGraph annotateForRecording(const Build& build, const ir::Graph& graph, Arguments examples,
                                    std::function<void(const BackendJob&)> record, ConstantStore* constants);

/// Adds the steps of the writer's job as the target will run them, and fills the forms that they read.
void writeSteps(cpu::PlanWriter& writer, const Target& target);

/// Arguments with these sizes, one shape for each input. They have no data, so they serve only for planning.
std::vector<Argument> standIns(const std::vector<Input>& inputs, const std::vector<Shape>& sizes);

}  // namespace frit::aot
