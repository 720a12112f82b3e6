#include "backend/cpu/plan_writer.h"

#include <utility>

#include "base/tensor.h"

namespace frit::cpu {

PlanWriter::PlanWriter(const BackendJob& job, const HostTarget& target) : job(job), target(target) {
  plan.workspaceBytes = job.schedule.workspaceBytes;
}

void PlanWriter::startLaunch() {
  banded.reset();
  scratchEnd_ = 0;
  temporaryEnd_ = job.schedule.workspaceBytes;
}

int64_t PlanWriter::kernel(const Digest& key, std::function<KernelSource()> print) {
  const auto [entry, isNew] = numbers_.try_emplace(key, kernels.size());
  if (isNew) kernels.push_back({key, std::move(print)});
  if (isDeriving_) kernels[entry->second].fillsForm = true;
  return entry->second;
}

int64_t PlanWriter::failures(const std::vector<Failure>& checks) {
  for (const Failure& check : checks) plan.failures.push_back(job.describe(check));
  return std::ssize(plan.failures) - std::ssize(checks);
}

int64_t PlanWriter::scratch(int64_t bytes) {
  const int64_t start = std::exchange(scratchEnd_, scratchEnd_ + roundUp(bytes, 64));
  plan.scratchBytes = std::max(plan.scratchBytes, scratchEnd_);
  return start;
}

run::BandBases::Room PlanWriter::roomForBases() {
  const int64_t count = kFirstArgumentBase + std::ssize(job.arguments);
  return {scratch(count * sizeof(char*)), count};
}

run::Place PlanWriter::temporary(int64_t bytes) {
  const int64_t start = std::exchange(temporaryEnd_, temporaryEnd_ + roundUp(bytes, kWorkspaceAlignment));
  plan.workspaceBytes = std::max(plan.workspaceBytes, temporaryEnd_);
  return {kWorkspaceBase, start};
}

run::Place PlanWriter::constant(const void* data, int64_t begin, int64_t end) const {
  if (!keep) return {0, reinterpret_cast<intptr_t>(data)};
  return {kWeightsBase, keep(static_cast<const char*>(data) + begin, end - begin) - begin};
}

run::Place PlanWriter::place(const Form& form, DType dtype) const {
  if (form.buffer < 0) return {form.buffer == kWordsBuffer ? kWordsBase : 0, form.offset};
  const Buffer& memory = buffer(form);
  const int64_t offset = form.offset * elementSize(dtype);
  if (const std::optional<Tensor>& tensor = memory.tensor) {
    const ByteSpan span = byteSpan(tensor->sizes(), tensor->strides(), tensor->dtype());
    const run::Place start = constant(tensor->data(), span.begin, span.end);
    return {start.base, start.offset + offset};
  }
  if (form.buffer == banded) return {kFirstBandBase, offset};
  if (memory.kind == Buffer::Kind::Workspace) return {kWorkspaceBase, memory.offset + offset};
  if (memory.kind == Buffer::Kind::Band) return {kFirstBandBase + memory.band, offset};
  return {kFirstArgumentBase + memory.argument, offset};
}

run::Place PlanWriter::derive(const Tensor& weight, const Digest& recipe, int64_t bytes,
                              const std::function<void(run::Place)>& fill) {
  std::shared_ptr<DerivedForm> form = derivedForm(weight, recipe, bytes);
  const run::Place memory = constant(form->memory.get(), 0, bytes);
  if (form->isFilled) return memory;
  // It runs apart from the plan's steps, so its scratch memory is not theirs.
  const int64_t end = std::exchange(scratchEnd_, 0), most = std::exchange(plan.scratchBytes, 0);
  isDeriving_ = true;
  fill(memory);
  isDeriving_ = false;
  // It also calls kernels that were requested for the step that will read the form.
  const auto& how = reinterpret_cast<const run::Preparation&>(plan.words[plan.steps.back().details]);
  if (how.transform >= 0) kernels[how.transform].fillsForm = true;
  if (how.core.narrow) kernels[how.core.narrow.encode].fillsForm = true;
  derivations.push_back(
      {weight, recipe, bytes, std::move(form), plan.steps.back(), std::exchange(plan.scratchBytes, most)});
  plan.steps.pop_back();
  scratchEnd_ = end;
  return memory;
}

}  // namespace frit::cpu
