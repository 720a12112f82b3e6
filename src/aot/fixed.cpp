// A library of fixed sizes holds one plan for each target. templates/aot/fixed.h runs it.
#include <cstring>

#include "aot/recorder.h"
#include "aot/sizes.h"
#include "backend/cpu/gemm/storage.h"

namespace frit::aot {
namespace {

/// For each argument of the kernels: the number of an array of the call, or minus the offset of a scalar.
Shape sourcesOfArguments(const Build& build, const AnnotatedGraph& annotated, size_t outputs,
                         std::vector<double>& scalars) {
  Shape sources;
  int64_t arrays = 0;
  scalars.resize(build.inputs.size());
  for (size_t k = 0; k < build.inputs.size(); ++k) {
    const ArgumentType& type = build.inputs[k].type;
    if (type.isScalar && annotated.inputs[k].dtype == DType::Float64)
      scalars[k] = convert(type.value, type.dtype, DType::Float64).real();
    sources.push_back(type.isScalar
                          ? -build.weights.keep(reinterpret_cast<const char*>(&scalars[k]), sizeof(double))
                          : arrays++);
  }
  for (size_t k = 0; k < outputs; ++k) sources.push_back(arrays++);
  return sources;
}

std::string packPlan(const cpu::StepList& plan, const Shape& sources) {
  Shape steps(plan.steps.size() * sizeof(run::Step) / sizeof(int64_t));
  if (!steps.empty()) std::memcpy(steps.data(), plan.steps.data(), steps.size() * sizeof(int64_t));
  const Shape counts{plan.workspaceBytes, plan.scratchBytes, std::ssize(sources), std::ssize(plan.steps),
                     std::ssize(plan.words)};
  std::string bytes;
  for (const Shape& numbers : {counts, sources, steps, plan.words}) {
    for (const int64_t number : numbers) putNumber(bytes, number);
  }
  for (const std::string& failure : plan.failures)
    bytes.append(failure, 0, failure.find('\0')).push_back('\0');
  return bytes;
}

/// How many steps read each constant, by its address. A product also describes a weight that it reads only
/// packed, and that does not count.
std::map<const char*, int> countReaders(const BackendJob& job, const Target& target) {
  // Each mention gets a range of offsets to itself, so a place tells which it came from.
  constexpr int64_t kRange = int64_t{1} << 42;
  std::vector<const char*> mentions;
  std::map<const char*, int> readers;
  cpu::PlanWriter writer(job, target.toolchain.target);
  writer.keep = [&](const char* bytes, int64_t /*count*/) {
    ++readers[mentions.emplace_back(bytes)];
    return std::ssize(mentions) * kRange - kRange / 2;
  };
  writeSteps(writer, target);
  for (const run::Step& step : writer.plan.steps) {
    if (step.kind != run::Step::Product) continue;
    const auto& product = reinterpret_cast<const run::Product&>(writer.plan.words[step.details]);
    const run::Place& weight = product.gemm.right.place;
    if (product.panels && weight.base == kWeightsBase) --readers[mentions.at(weight.offset / kRange)];
  }
  return readers;
}

}  // namespace

bool planFixed(const Build& build, Contents& contents) {
  const SizeSpace space(build.inputs);
  if (space.count() > 1) return false;
  const std::vector<Argument> arguments = standIns(build.inputs, space.largest());
  BackendJob job;  // the last, as those before it fold constants
  const AnnotatedGraph annotated = annotateForRecording(
      build, irOf(build.order.graph), arguments, [&](const BackendJob& made) { job = made; }, nullptr);
  FoldedConstants folded;
  const Plan plan = makePlan(annotated, {arguments}, folded, nullptr);
  if (plan.stored) return false;

  for (const ValueType& output : plan.outputs) {
    Port& port = contents.outputs.emplace_back(Port{.dtype = output.dtype});
    for (const int64_t size : output.shape) port.sizes.push_back({size, size});
  }
  std::vector<double> scalars;
  const Shape sources = sourcesOfArguments(build, annotated, plan.outputs.size(), scalars);
  for (const Target& target : build.compilers.targets) {
    // The first writing fills the forms of weights, and the last stores those that steps read.
    const cpu::NarrowedJob narrowed(job, target.toolchain.target);
    cpu::PlanWriter filler(narrowed.get(), target.toolchain.target),
        writer(narrowed.get(), target.toolchain.target);
    writeSteps(filler, target);
    const std::map<const char*, int> readers = countReaders(narrowed.get(), target);
    writer.keep = [&](const char* bytes, int64_t count) {
      return readers.at(bytes) > 0 ? build.weights.keep(bytes, count) : 0;
    };
    writeSteps(writer, target);
    TargetCode& code = contents.targets.emplace_back(TargetCode{.plan = packPlan(writer.plan, sources)});
    for (const cpu::KernelRequest& kernel : writer.kernels) code.kernels.push_back(kernel.print());
  }
  return true;
}

}  // namespace frit::aot
