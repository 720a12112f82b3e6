// Runs a plan's steps in order, on a team of threads that stays together from the first step to the last.
// needs: isa/processor.h
// needs: run/attention.h
// needs: run/winograd.h
// needs: run/depthwise.h

extern "C" int sched_yield() noexcept;

namespace frit::run {

/// What the threads of one call share. Each counter has a cache line of its own.
struct Team {
  /// The threads of a larger team keep their own tasks.
  static constexpr i64 kMaxBalanced = 64;

  explicit Team(i64 size) {
    for (i64 rank = 0; rank < least(size, kMaxBalanced); ++rank) backlogs[rank].set({});
  }

  alignas(64) i64 arrivals = 0;  ///< At all barriers so far.
  alignas(64) i64 failure = 0;
  i64 failedStep = __INT64_MAX__;
  /// If set, the first thread calls it after each step.
  void (*mark)(void* watcher, i64 step) = nullptr;
  void* watcher = nullptr;
  Backlog backlogs[kMaxBalanced];

  /// Waits for the other threads. `expected` counts this thread's way through the barriers.
  void meet(i64 size, i64& expected) {
    constexpr int kSpins =
        2000;  // Some tens of microseconds. After that the thread it waits for has no core.
    expected += size;
    __atomic_add_fetch(&arrivals, 1, __ATOMIC_ACQ_REL);
    for (int spins = 0; __atomic_load_n(&arrivals, __ATOMIC_ACQUIRE) < expected;)
      spins < kSpins ? (++spins, relax()) : void(sched_yield());
  }
};

inline void runStep(const Step& step, Context& c, Span tasks) {
  switch (step.kind) {
    case Step::Loops: return c.at(List<Loops>{step.details})->run(c, tasks);
    case Step::Product: return c.at(List<Product>{step.details})->run(c, tasks);
    case Step::Preparation: return c.at(List<Preparation>{step.details})->run(c, tasks);
    case Step::Attention: return c.at(List<Attention>{step.details})->run(c, tasks);
    case Step::Winograd: return c.at(List<Winograd>{step.details})->run(c, tasks);
    case Step::Depthwise: return c.at(List<Depthwise>{step.details})->run(c, tasks);
  }
}

/// Whether threads should take each other's tasks. Loops wait for memory more than for their core, and short
/// steps have too few tasks.
inline bool isBalanced(const Step& step, i64 threads) {
  constexpr i64 kMinTasksEach = 3;
  return step.kind != Step::Loops && threads > 1 && threads <= Team::kMaxBalanced &&
         step.tasks.size() >= kMinTasksEach * threads && step.tasks.end < Backlog::kMaxTask;
}

inline void runBalanced(const Step& step, Context& c, Span tasks, Team& team) {
  c.backlog = &team.backlogs[c.rank];
  while (tasks.size() > 0) {
    c.backlog->set({tasks.begin + 1, tasks.end});
    runStep(step, c, tasks);
    tasks = {};
    for (i64 k = 1; k < c.size && tasks.size() == 0; ++k)
      tasks = team.backlogs[(c.rank + k) % c.size].takeLaterHalf();
  }
  c.backlog = nullptr;
}

/// Each of the team's `size` threads calls this, and they must meet again afterwards. A thread starts on the
/// same share of every step, so it tends to find what it needs in its own cache. A failed check ends the
/// plan.
inline void runSteps(const Step* steps, i64 count, Context& c, Team& team, i64 rank, i64 size) {
  i64 expected = 0;
  c.rank = rank, c.size = size;
  for (i64 number = 0; number < count; ++number) {
    const Step& step = steps[number];
    const i64 sharers = step.parallel != 0 ? least(size, step.tasks.size()) : 1;
    const Span share =
        sharers <= 1 ? Span{0, step.tasks.size()} : evenPart(step.tasks.size(), 1, rank, sharers);
    const Span tasks{step.tasks.begin + share.begin, step.tasks.begin + share.end};
    if (rank < sharers && c.failure == 0)
      isBalanced(step, sharers) ? runBalanced(step, c, tasks, team) : runStep(step, c, tasks);
    if (c.failure != 0 && __atomic_load_n(&team.failedStep, __ATOMIC_RELAXED) >= number) {
      __atomic_store_n(&team.failure, c.failure, __ATOMIC_RELAXED);
      __atomic_store_n(&team.failedStep, number, __ATOMIC_RELAXED);
    }
    const bool isLast = number + 1 == count;
    const bool meets = isLast ? team.mark != nullptr : step.parallel != 0 || steps[number + 1].parallel != 0;
    if (meets && size > 1) team.meet(size, expected);
    if (team.mark != nullptr && rank == 0) team.mark(team.watcher, number);
    if (meets && __atomic_load_n(&team.failedStep, __ATOMIC_RELAXED) <= number) return;
  }
}

}  // namespace frit::run
