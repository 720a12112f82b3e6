#include "backend/cpu/methods.h"

#include "backend/cpu/attention/attention_step.h"
#include "backend/cpu/conv/method.h"
#include "backend/cpu/gemm/gemm_step.h"
#include "backend/cpu/loops/loop_step.h"
#include "backend/cpu/loops/routine_step.h"

namespace frit::cpu {

namespace {

Method addKernelSteps(const FusedKernel& kernel, PlanWriter& writer) {
  if (kernel.kind == FusedKernel::Kind::Routine) {
    addRoutineStep(kernel, writer);
    return {"routine"};
  }
  if (std::optional<Product> product = asContraction(kernel)) {
    if (const auto method = addConvolutionSteps(kernel, *product, writer)) return *method;
    if (const auto method = addGemmStep(std::move(*product), writer)) return *method;
    addLoopSteps(kernel, writer);
    return {"loops", "it is too small or too narrow for a GEMM"};
  }
  addLoopSteps(kernel, writer);
  return {"loops"};
}

}  // namespace

Method addSteps(Launch launch, PlanWriter& writer) {
  writer.startLaunch();
  if (launch.size() == 3) return addAttentionStep(launch.first<3>(), writer);
  if (launch.size() == 1) return addKernelSteps(launch[0], writer);
  if (const std::optional<Method> method = addExpansionStep(launch.first<2>(), writer)) return *method;
  addKernelSteps(launch[0], writer);
  writer.startLaunch();
  const Method last = addKernelSteps(launch[1], writer);
  return {last.name, "the product before it stores its whole result", last.counter};
}

}  // namespace frit::cpu
