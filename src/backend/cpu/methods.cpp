#include "backend/cpu/methods.h"

#include "backend/cpu/attention/attention_step.h"
#include "backend/cpu/conv/method.h"
#include "backend/cpu/gemm/gemm_step.h"
#include "backend/cpu/loops/loop_step.h"
#include "backend/cpu/loops/routine_step.h"

namespace frit::cpu {

Method addSteps(Launch launch, PlanWriter& writer) {
  writer.startLaunch();
  const FusedKernel& kernel = launch.front();
  if (kernel.kind == FusedKernel::Kind::Routine) {
    addRoutineStep(kernel, writer);
    return {"routine"};
  }
  if (kernel.linked) return addAttentionStep(launch.first<3>(), writer);
  if (std::optional<Product> product = asContraction(kernel)) {
    if (const auto method = addConvolutionSteps(kernel, *product, writer)) return *method;
    if (const auto method = addGemmStep(std::move(*product), writer)) return *method;
    addLoopSteps(kernel, writer);
    return {"loops", "it is too small or too narrow for a GEMM"};
  }
  addLoopSteps(kernel, writer);
  return {"loops"};
}

}  // namespace frit::cpu
