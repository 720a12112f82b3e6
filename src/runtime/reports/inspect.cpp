#include "runtime/reports/inspect.h"

#include "backend/cpu/threads.h"
#include "backend/cuda/backend.h"
#include "base/error.h"
#include "runtime/arguments.h"
#include "runtime/reports/explain.h"

namespace frit {
namespace {

/// The same arguments, claiming to be on `device`. They serve only for planning.
std::vector<Argument> relabel(Arguments inputs, Device device) {
  std::vector<Argument> moved;
  for (size_t position = 0; position < inputs.size(); ++position) {
    if (const Tensor* tensor = Internals::tensor(inputs, position)) {
      const Tensor view =
          Tensor::wrap(tensor->data(), tensor->sizes(), tensor->strides(), tensor->dtype(), device);
      moved.emplace_back(isQuantized(view.dtype()) ? view.withQuantization(tensor->quantization()) : view);
      continue;
    }
    const auto [dtype, value] = Internals::scalar(inputs, position);
    moved.push_back(dtype == DType::Float64 ? Argument(value.real())
                    : dtype == DType::Bool  ? Argument(value.integer() != 0)
                                            : Argument(value.integer()));
  }
  return moved;
}

}  // namespace

Inspection inspect(const FusionCompiler& compiler, const Graph& graph, Arguments inputs, Device device,
                   const std::string& arch) {
  const std::vector<Argument> examples =
      inputs.size() > 0 ? relabel(inputs, device) : relabel(declaredInputs(irOf(graph)), device);
  AnnotatedGraph annotated = annotate(Internals::devices(compiler), irOf(graph), examples, {});
  annotated.graph = irOf(graph);
  annotated.device = device;
  FoldedConstants folded;
  BackendJob job;
  makePlan(annotated, {examples}, folded, &job, false);

  Backend& backend = annotated.devices->backend(device, arch);
  if (!arch.empty()) backend.compile(job);
  return {.groups = explainGroups(job, annotated.inputNames, backend.methods(job)),
          .source = backend.source(job),
          .dot = drawGroups(job, annotated.inputNames),
          .kernels = static_cast<int64_t>(job.schedule.kernels.size()),
          .workspaceBytes = job.schedule.workspaceBytes};
}

std::string describeToolchain(const FusionCompiler& compiler) {
  const HostCompiler& host = Internals::devices(compiler)->hostCompiler();
  std::string text =
      "compiler: " + (host.available() ? host.target().compiler : host.whyUnavailable()) + "\n";
  text +=
      fmt::format("instruction set: {} ({}-byte vectors)\n", host.target().isa, host.target().vectorBytes);
  return text + fmt::format("threads: {}\nCUDA: {}\n", cpu::threadCount(),
                            cuda::describe(Internals::devices(compiler)->config()));
}

}  // namespace frit
