#include "backend/cpu/fallbacks.h"

#include <algorithm>

#include "backend/cpu/loops/loop_step.h"
#include "backend/cpu/loops/unfused.h"
#include "backend/cpu/methods.h"
#include "fuse/workspace.h"

namespace frit::cpu {

PlanWriter::Adapt settlingFor(const KernelSupply& supply) {
  return [&supply](const FusedKernel& kernel, Choice& choice) {
    if (!supply.lacksLoops(keyOf(kernel.code, choice.tuning))) return;
    choice.tuning = generalised(std::move(choice.tuning));
    if (supply.lacksLoops(keyOf(kernel.code, choice.tuning))) choice = unfusedChoice(kernel);
  };
}

bool lacksAny(const KernelSupply& supply, const PlanWriter& writer) {
  return std::ranges::any_of(writer.kernels,
                             [&](const KernelRequest& each) { return supply.lacks(each.key); });
}

Method addStepsWithin(const KernelSupply& supply, Launch launch, PlanWriter& writer) {
  PlanWriter trial(writer.job, writer.target);
  trial.adapt = writer.adapt;
  addSteps(launch, trial);
  if (!lacksAny(supply, trial) || launch.front().kind == FusedKernel::Kind::Routine)
    return addSteps(launch, writer);
  writer.startLaunch();
  addLoopSteps(launch.front(), writer);
  return {"loops", "a kernel of its method is missing"};
}

BackendJob unlinked(BackendJob job) {
  for (FusedKernel& kernel : job.schedule.kernels) kernel.linked = false;
  for (Buffer& buffer : job.schedule.buffers) {
    if (buffer.kind == Buffer::Kind::Band) buffer.kind = Buffer::Kind::Workspace;
  }
  shareWorkspace(job.schedule);
  return job;
}

}  // namespace frit::cpu
