#include "backend/cpu/backend.h"

#include <algorithm>
#include <map>

#include "backend/cpu/fallbacks.h"
#include "backend/cpu/gemm/storage.h"
#include "backend/cpu/methods.h"
#include "backend/cpu/stand_ins.h"
#include "backend/cpu/threads.h"
#include "backend/cpu/workspace.h"
#include "base/counters.h"
#include "base/error.h"
#include "base/mapping.h"

namespace frit::cpu {
namespace {

/// The ends of the steps of one call, for a profile.
struct StepClock {
  std::vector<StepTime::Clock::time_point> ends{StepTime::Clock::now()};

  static void mark(void* clock, int64_t /*step*/) {
    static_cast<StepClock*>(clock)->ends.push_back(StepTime::Clock::now());
  }
};

class CpuExecutable : public Executable {
 public:
  CpuExecutable(StepList plan, std::vector<LoadedKernel> kernels, const Schedule& schedule)
      : plan_(std::move(plan)),
        loaded_(std::move(kernels)),
        parallel_(std::ranges::any_of(plan_.steps, &run::Step::parallel)),
        need_(plan_.workspaceBytes + plan_.scratchBytes * (parallel_ ? teamSize() : 1)) {
    plan_.words.shrink_to_fit();
    for (const LoadedKernel& kernel : loaded_) kernels_.push_back(kernel.get());
    for (const Buffer& buffer : schedule.buffers) {
      if (buffer.tensor) constants_.push_back(*buffer.tensor);
    }
  }

  void run(std::span<void* const> arguments, void* /*stream*/) const override {
    for (const auto& [counter, count] : counts) counter->fetch_add(count, std::memory_order_relaxed);
    if (job && stepTimes != nullptr) return runTimed(arguments);
    runSteps(plan_.steps, arguments, plan_.workspaceBytes, plan_.scratchBytes, parallel_, nullptr);
  }

  int64_t bytes() const override { return std::ssize(plan_.words) * sizeof(int64_t); }

  void derive(const Derivation& derivation) const {
    std::call_once(derivation.form->filling, [&] {
      const WorkspaceNeed need(derivation.scratchBytes * teamSize());
      runSteps({&derivation.step, 1}, {}, 0, derivation.scratchBytes, derivation.step.parallel != 0, nullptr);
      derivation.form->isFilled = true;
      ++counter("weights_packed");
      releasePages(derivation.weight);
    });
  }

  std::map<Counter*, int64_t> counts;  ///< What each call adds.
  // For profiles: the schedule, and for each of its launches the method and the end of its steps.
  std::shared_ptr<const BackendJob> job;
  std::vector<std::pair<Method, size_t>> launches;

 private:
  void runSteps(std::span<const run::Step> steps, std::span<void* const> arguments, int64_t workspaceBytes,
                int64_t scratchBytes, bool parallel, StepClock* clock) const {
    const int threads = parallel ? teamSize() : 1;
    const Workspace memory(workspaceBytes + scratchBytes * threads);
    thread_local std::vector<char*> threadBases;
    std::vector<char*>& bases = threadBases;
    bases.resize(kFirstArgumentBase + arguments.size());
    bases[kWorkspaceBase] = memory.data();
    bases[kWordsBase] = reinterpret_cast<char*>(const_cast<int64_t*>(plan_.words.data()));
    for (size_t k = 0; k < arguments.size(); ++k)
      bases[kFirstArgumentBase + k] = static_cast<char*>(arguments[k]);
    run::Team team(threads);
    if (clock != nullptr) team.mark = StepClock::mark, team.watcher = clock;
    runTeam(threads, [&](int64_t rank, int64_t size) {
      static Counter& shortened = counter("cpu::attention_bands_shortened");
      run::Context context{kernels_.data(), bases.data(),
                           memory.data() + workspaceBytes + rank * scratchBytes};
      run::runSteps(steps.data(), std::ssize(steps), context, team, rank, size);
      if (context.shortenedBands > 0) shortened += context.shortenedBands;
    });
    if (team.failure != 0) throw Error(plan_.failures[team.failure - 1]);
  }

  void runTimed(std::span<void* const> arguments) const {
    StepClock clock;
    clock.ends.reserve(plan_.steps.size() + 1);
    runSteps(plan_.steps, arguments, plan_.workspaceBytes, plan_.scratchBytes, parallel_, &clock);
    for (size_t launch = 0; launch < launches.size(); ++launch) {
      stepTimes->push_back({job, launch, launches[launch].first,
                            clock.ends[launch > 0 ? launches[launch - 1].second : 0],
                            clock.ends[launches[launch].second]});
    }
  }

  StepList plan_;
  std::vector<LoadedKernel> loaded_;
  std::vector<void*> kernels_;
  bool parallel_;
  WorkspaceNeed need_;
  std::vector<Tensor> constants_;  ///< The steps hold only the addresses of these, and of their forms.
};

/// The steps of a job, before they have their kernels' code.
struct Draft {
  using AddSteps = std::function<Method(Launch, PlanWriter&)>;

  Draft(const BackendJob& job, const HostTarget& target, PlanWriter::Adapt adapt = {},
        const AddSteps& add = addSteps)
      : narrowed(job, target), writer(narrowed.get(), target) {
    writer.adapt = std::move(adapt);
    for (const Launch launch : writer.job.schedule.launches()) {
      const Method method = add(launch, writer);
      launches.emplace_back(method, writer.plan.steps.size());
    }
  }

  std::unique_ptr<Executable> link(KernelSupply& supply) && {
    auto executable = std::make_unique<CpuExecutable>(std::move(writer.plan), supply.load(writer.kernels),
                                                      writer.job.schedule);
    for (const Derivation& derivation : writer.derivations) executable->derive(derivation);
    executable->counts[&counter("kernels_launched")] = std::ssize(launches);
    for (const auto& [method, end] : launches) {
      if (method.counter != nullptr) ++executable->counts[&counter(method.counter)];
    }
    if (stepTimes != nullptr) {
      executable->job = std::make_shared<BackendJob>(writer.job);
      executable->launches = std::move(launches);
    }
    return executable;
  }

  NarrowedJob narrowed;
  PlanWriter writer;
  std::vector<std::pair<Method, size_t>> launches;  ///< Each with the end of its steps.
};

/// Runs stand-ins while the job's own kernels compile, and those from then on.
class ProvisionalExecutable : public Executable {
 public:
  ProvisionalExecutable(std::unique_ptr<Executable> standIn, BackendJob job,
                        std::vector<BackgroundTask> tasks, KernelSupply& supply)
      : standIn_(std::move(standIn)), job_(std::move(job)), tasks_(std::move(tasks)), supply_(supply) {}
  ~ProvisionalExecutable() override { delete tuned_.load(); }

  void run(std::span<void* const> arguments, void* stream) const override {
    if (!isTried_ && std::ranges::all_of(tasks_, &BackgroundTask::isDone) && !isTried_.exchange(true)) {
      try {
        settle();
      } catch (const Error& error) {
        warnOnce(fmt::format("a slower kernel serves: {}", error.what()));
      }
    }
    if (const Executable* tuned = tuned_) return tuned->run(arguments, stream);
    static Counter& calls = counter("stand_in_calls");
    ++calls;
    standIn_->run(arguments, stream);
  }

  int64_t bytes() const override { return 2 * standIn_->bytes(); }

  void settle() const override {
    if (tuned_ != nullptr) return;
    const Executable *none = nullptr, *made = Draft(job_, supply_.target()).link(supply_).release();
    if (!tuned_.compare_exchange_strong(none, made)) delete made;
  }

 private:
  std::unique_ptr<Executable> standIn_;
  BackendJob job_;
  std::vector<BackgroundTask> tasks_;
  KernelSupply& supply_;
  mutable std::atomic<bool> isTried_ = false;
  mutable std::atomic<const Executable*> tuned_ = nullptr;
};

class CpuBackend : public Backend {
 public:
  std::string source(const BackendJob& job) override {
    const Draft draft(job, target());
    std::string text;
    for (const KernelRequest& request : draft.writer.kernels)
      text += (text.empty() ? "" : "\n") + request.print().text;
    return text;
  }

  std::vector<Method> methods(const BackendJob& job) override {
    const Draft draft(job, target());
    std::vector<Method> chosen;
    chosen.reserve(draft.launches.size());
    for (const auto& [method, end] : draft.launches) chosen.push_back(method);
    return chosen;
  }

 private:
  virtual const HostTarget& target() const = 0;
};

class SuppliedBackend : public CpuBackend {
 public:
  explicit SuppliedBackend(std::unique_ptr<KernelSupply> supply) : supply_(std::move(supply)) {}

  std::unique_ptr<Executable> compile(const BackendJob& job) override {
    Draft draft(job, target(), settlingFor(*supply_));
    if (!lacksAny(*supply_, draft.writer)) return std::move(draft).link(*supply_);
    const BackendJob plain = unlinked(job);
    return Draft(plain, target(), settlingFor(*supply_), std::bind_front(addStepsWithin, std::cref(*supply_)))
        .link(*supply_);
  }

 private:
  const HostTarget& target() const override { return supply_->target(); }

  std::unique_ptr<KernelSupply> supply_;
};

class CompilingBackend : public CpuBackend {
 public:
  explicit CompilingBackend(const HostCompiler& compiler) : supply_(compiler) {}

  std::unique_ptr<Executable> compile(const BackendJob& job) override {
    bool hasKin = false;
    Draft tuned(job, target(), [&](const FusedKernel& kernel, const Choice& choice) {
      hasKin |= standIns_.note(kernel.code, choice.tuning);
    });
    if (!hasKin || stepTimes != nullptr || !supply_.canCompile() || supply_.fetch(tuned.writer.kernels))
      return std::move(tuned).link(supply_);
    Draft standIn(job, target(), [&](const FusedKernel& kernel, Choice& choice) {
      standIns_.replace(kernel, choice, supply_);
    });
    if (!supply_.fetch(standIn.writer.kernels)) return std::move(tuned).link(supply_);
    return std::make_unique<ProvisionalExecutable>(
        std::move(standIn).link(supply_), job, supply_.compileInBackground(tuned.writer.kernels), supply_);
  }

 private:
  const HostTarget& target() const override { return supply_.target(); }

  CompilingSupply supply_;
  StandIns standIns_;
};

}  // namespace

std::unique_ptr<Backend> makeBackend(std::unique_ptr<KernelSupply> supply) {
  return std::make_unique<SuppliedBackend>(std::move(supply));
}

std::unique_ptr<Backend> makeBackend(const HostCompiler& compiler) {
  return std::make_unique<CompilingBackend>(compiler);
}

void fillForms(const PlanWriter& writer, KernelSupply& supply) {
  if (writer.derivations.empty()) return;
  std::vector<KernelRequest> wanted;
  std::ranges::copy_if(writer.kernels, std::back_inserter(wanted), &KernelRequest::fillsForm);
  const std::vector<LoadedKernel> loaded = supply.load(wanted);
  std::vector<LoadedKernel> kernels(writer.kernels.size());
  for (size_t k = 0, next = 0; k < kernels.size(); ++k) {
    if (writer.kernels[k].fillsForm) kernels[k] = loaded[next++];
  }
  const CpuExecutable executable({.words = writer.plan.words}, std::move(kernels), {});
  for (const Derivation& derivation : writer.derivations) executable.derive(derivation);
}

}  // namespace frit::cpu
