// The threads of one model. The caller is the first of them. cpu/isa/processor.h comes before this file.
// needs: system.h

namespace frit::built {

class Pool {
 public:
  using Work = void(const void* context, i64 rank, i64 size);

  Pool() = default;
  Pool(const Pool&) = delete;
  ~Pool() {
    if (size() == 1) return;
    post(nullptr, nullptr, 0);
    for (int rank = 1; rank < size_; ++rank) pthread_join(workers()[rank].thread, nullptr);
  }

  bool start(int threads) {
    if (!memory_.reserve(threads * sizeof(Worker))) return false;
    for (; size_ < threads; ++size_) {
      Worker& worker = workers()[size_] = {this, size_};
      if (const int error = pthread_create(&worker.thread, nullptr, serve, &worker))
        return refuse("cannot start %d threads: %s", threads,
                      error == EAGAIN ? "out of memory or of threads" : strerror(error));
    }
    return true;
  }

  /// A child made by fork has none of the other threads.
  int size() const { return size_ > 1 && getpid() == process_ ? size_ : 1; }

  /// `threads` is at most `size()`.
  void run(int threads, Work* work, const void* context) {
    if (threads > 1) post(work, context, threads);
    work(context, 0, threads);
    for (int spins = 0; threads > 1 && __atomic_load_n(&busy_, __ATOMIC_ACQUIRE) > 0;)
      spins < kSpins ? (++spins, relax()) : void(sched_yield());
  }

 private:
  /// Some tens of microseconds, and then about a millisecond in which other threads may have the core. Calls
  /// that follow each other closely find the threads awake.
  static constexpr int kSpins = 2000;
  static constexpr int kYields = 2000;

  struct Worker {
    Pool* pool;
    int rank;
    pthread_t thread;
  };

  Worker* workers() const { return reinterpret_cast<Worker*>(memory_.data()); }

  /// No work tells the threads to end.
  void post(Work* work, const void* context, int threads) {
    work_ = work, context_ = context, sharers_ = threads;
    __atomic_store_n(&busy_, size_ - 1, __ATOMIC_RELAXED);
    pthread_mutex_lock(&mutex_);
    __atomic_add_fetch(&round_, 1, __ATOMIC_RELEASE);
    pthread_cond_broadcast(&posted_);
    pthread_mutex_unlock(&mutex_);
  }

  void await(u64 round) {
    const auto hasCome = [&] { return __atomic_load_n(&round_, __ATOMIC_ACQUIRE) == round; };
    for (int spins = 0; spins < kSpins + kYields; ++spins) {
      if (hasCome()) return;
      spins < kSpins ? relax() : void(sched_yield());
    }
    pthread_mutex_lock(&mutex_);
    while (!hasCome()) pthread_cond_wait(&posted_, &mutex_);
    pthread_mutex_unlock(&mutex_);
  }

  static void* serve(void* self) {
    Pool& pool = *static_cast<Worker*>(self)->pool;
    const int rank = static_cast<Worker*>(self)->rank;
    for (u64 round = 1;; ++round) {
      pool.await(round);
      if (pool.work_ == nullptr) return nullptr;
      if (rank < pool.sharers_) pool.work_(pool.context_, rank, pool.sharers_);
      __atomic_sub_fetch(&pool.busy_, 1, __ATOMIC_RELEASE);
    }
  }

  const pid_t process_ = getpid();
  Pages memory_;
  int size_ = 1;
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t posted_ = PTHREAD_COND_INITIALIZER;
  Work* work_ = nullptr;
  const void* context_ = nullptr;
  int sharers_ = 0;
  u64 round_ = 0;
  int busy_ = 0;
};

}  // namespace frit::built
