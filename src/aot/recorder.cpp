#include "aot/recorder.h"

#include "aot/assumptions.h"
#include "backend/cpu/backend.h"
#include "backend/cpu/fallbacks.h"
#include "backend/cpu/methods.h"
#include "base/error.h"
#include "runtime/arguments.h"

namespace frit::aot {
namespace {

class LateExecutable : public Executable {
 public:
  LateExecutable(BackendJob job, Backend& host) : job_(std::move(job)), host_(host) {}

  void run(std::span<void* const> arguments, void* stream) const override {
    try {
      if (!compiled_) compiled_ = host_.compile(job_);
    } catch (const CompilerMissing&) {
      fail("building this model takes a compiler for this machine too");
    }
    compiled_->run(arguments, stream);
  }

 private:
  BackendJob job_;
  Backend& host_;
  mutable std::unique_ptr<Executable> compiled_;
};

class Recorder : public Backend {
 public:
  Recorder(const Config& host, bool plansOften, std::function<void(const BackendJob&)> record)
      : compiler_(host),
        host_(plansOften ? cpu::makeBackend(std::make_unique<cpu::UnfusedSupply>(compiler_))
                         : cpu::makeBackend(compiler_)),
        record_(std::move(record)) {}

  std::unique_ptr<Executable> compile(const BackendJob& job) override {
    record_(job);
    return std::make_unique<LateExecutable>(job, *host_);
  }
  std::string source(const BackendJob& /*job*/) override { return {}; }

 private:
  HostCompiler compiler_;
  std::unique_ptr<Backend> host_;
  std::function<void(const BackendJob&)> record_;
};

}  // namespace

AnnotatedGraph annotateForRecording(const Build& build, const ir::Graph& graph, Arguments examples,
                                    std::function<void(const BackendJob&)> record, ConstantStore* constants) {
  auto recorder = std::make_unique<Recorder>(build.compilers.host, constants != nullptr, std::move(record));
  AnnotatedGraph annotated =
      annotate(std::make_shared<Devices>(std::move(recorder), constants), graph, examples, {});
  annotated.graph = graph;
  annotated.fusing = true;
  return annotated;
}

void writeSteps(cpu::PlanWriter& writer, const Target& target) {
  const Assumptions assumptions(&target.machine);
  for (const Launch launch : writer.job.schedule.launches()) cpu::addSteps(launch, writer);
  cpu::fillForms(writer, *target.packers);
}

std::vector<Argument> standIns(const std::vector<Input>& inputs, const std::vector<Shape>& sizes) {
  alignas(64) static char nothing = 0;
  std::vector<Argument> arguments;
  arguments.reserve(inputs.size());
  for (size_t k = 0; k < inputs.size(); ++k) arguments.push_back(inputs[k].type.with(&nothing, sizes[k]));
  return arguments;
}

}  // namespace frit::aot
