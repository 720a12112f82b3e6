#include "backend/cpu/backend.h"

#include <unordered_set>

#include "backend/cpu/attention/attention_step.h"
#include "backend/cpu/conv/depthwise_step.h"
#include "backend/cpu/conv/window_step.h"
#include "backend/cpu/gemm/gemm_step.h"
#include "backend/cpu/loops/loop_step.h"
#include "backend/cpu/threads.h"
#include "base/counters.h"
#include "base/lru.h"

namespace frit::cpu {
namespace {

/// Each loaded library takes a few of the process's 65,530 mappings.
constexpr size_t kMaxLoadedKernels = 1024;

using Steps = std::vector<std::unique_ptr<Step>>;

std::unique_ptr<Step> makeStep(Launch launch, StepContext& context) {
  const FusedKernel& kernel = launch.front();
  if (kernel.linked) return makeAttentionStep(launch.first<3>(), context);
  if (auto step = makeGemmStep(kernel, context)) return step;
  if (auto step = makeDepthwiseStep(kernel, context)) return step;
  if (auto step = makeWindowStep(kernel, context)) return step;
  return std::make_unique<LoopStep>(kernel, tune(kernel, context.target), context);
}

Steps makeSteps(StepContext& context) {
  Steps steps;
  for (const Launch launch : context.job.schedule.launches()) steps.push_back(makeStep(launch, context));
  return steps;
}

class CpuExecutable : public Executable {
 public:
  CpuExecutable(Steps steps, const Schedule& schedule, int64_t extraWorkspaceBytes)
      : steps_(std::move(steps)), workspaceBytes_(schedule.workspaceBytes + extraWorkspaceBytes) {
    for (const Buffer& buffer : schedule.buffers) {
      if (buffer.tensor) constants_.push_back(*buffer.tensor);
    }
  }

  void run(std::span<void* const> arguments, void* /*stream*/) const override {
    static Counter& launched = counter("kernels_launched");
    thread_local std::vector<char*> threadBases;
    std::vector<char*>& bases = threadBases;
    bases.resize(kFirstArgumentBase + arguments.size());
    if (workspaceBytes_ > 0) bases[kWorkspaceBase] = threadWorkspace(workspaceBytes_);
    for (size_t k = 0; k < arguments.size(); ++k)
      bases[kFirstArgumentBase + k] = static_cast<char*>(arguments[k]);
    launched.fetch_add(static_cast<int64_t>(steps_.size()), std::memory_order_relaxed);
    for (const auto& step : steps_) step->run(bases.data());
  }

 private:
  Steps steps_;
  int64_t workspaceBytes_;
  std::vector<Tensor> constants_;  ///< The steps hold only their addresses.
};

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(const HostCompiler& compiler) : compiler_(compiler) {}

  std::unique_ptr<Executable> compile(const BackendJob& job) override {
    StepContext context{job, compiler_.target()};
    Steps steps = makeSteps(context);
    load(context.requests);
    return std::make_unique<CpuExecutable>(std::move(steps), job.schedule, context.extraWorkspaceBytes);
  }

  std::string source(const BackendJob& job) override {
    StepContext context{job, compiler_.target()};
    const Steps steps = makeSteps(context);
    std::unordered_set<Digest, DigestHash> printed;
    std::string text;
    for (const KernelRequest& request : context.requests) {
      if (printed.insert(request.key).second) text += (text.empty() ? "" : "\n") + request.print().text;
    }
    return text;
  }

 private:
  /// Compiles the kernels that memory lacks together, and equal ones once.
  void load(const std::vector<KernelRequest>& requests) {
    std::unordered_map<Digest, size_t, DigestHash> missing;
    std::vector<KernelSource> sources;
    for (const KernelRequest& request : requests) {
      *request.loaded = kernels_.find(request.key);
      if (!*request.loaded && missing.try_emplace(request.key, sources.size()).second)
        sources.push_back(request.print());
    }
    if (sources.empty()) return;
    const std::vector<LoadedKernel> loaded = compiler_.load(sources);
    for (const KernelRequest& request : requests) {
      if (!*request.loaded) *request.loaded = kernels_.insert(request.key, loaded[missing.at(request.key)]);
    }
  }

  const HostCompiler& compiler_;
  LruCache<void> kernels_{kMaxLoadedKernels};
};

}  // namespace

std::unique_ptr<Backend> makeBackend(const HostCompiler& compiler) {
  return std::make_unique<CpuBackend>(compiler);
}

}  // namespace frit::cpu
