// On disk a library is stored under the digest of its bytes, and each of its kernels is a small entry that
// holds that digest. So a kernel is found whichever others it was compiled with, and can never be paired with
// the wrong library.
#include "jit/host_compiler.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <set>

#include "base/counters.h"
#include "base/error.h"
#include "jit/build.h"

namespace frit {
namespace {

/// Bounds the memory that compilers take together on a large machine.
constexpr int kMostCompilers = 16;

size_t coresForCompiling() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return kMostCompilers;  // more than the set can hold
  return std::min(CPU_COUNT(&cores), kMostCompilers);
}

std::string linkTo(const Digest& library) {
  return {reinterpret_cast<const char*>(&library), sizeof library};
}

Digest digestIn(const std::string& link) {
  Digest library;
  std::memcpy(&library, link.data(), sizeof library);
  return library;
}

/// What the threads of one process share.
struct SharedState {
  const pid_t process = getpid();
  std::mutex mutex;
  std::optional<DiskCache> cache;
  std::optional<Toolchain> toolchain;

  std::condition_variable released;
  std::set<std::string> claimed;                      ///< Kernels that some thread is fetching or compiling.
  std::map<std::string, std::weak_ptr<void>> loaded;  ///< Kernels and libraries that may still be in use.

  std::shared_ptr<void> recall(const Digest& key) {
    const std::lock_guard lock(mutex);
    const auto found = loaded.find(key.hex());
    return found == loaded.end() ? nullptr : found->second.lock();
  }

  void remember(const Digest& key, const std::shared_ptr<void>& code) {
    const std::lock_guard lock(mutex);
    std::erase_if(loaded, [](const auto& entry) { return entry.second.expired(); });
    loaded[key.hex()] = code;
  }
};

/// The sole right to fetch or compile some kernels. It takes all of them at once, so claims cannot deadlock.
class KernelClaim {
 public:
  KernelClaim(SharedState& state, const std::vector<KeyedKernel>& kernels) : state_(state) {
    for (const KeyedKernel& kernel : kernels) keys_.insert(kernel.key.hex());
    std::unique_lock lock(state.mutex);
    const auto isClaimed = [&](const std::string& key) { return state.claimed.contains(key); };
    state.released.wait(lock, [&] { return std::ranges::none_of(keys_, isClaimed); });
    state.claimed.insert(keys_.begin(), keys_.end());
  }
  KernelClaim(const KernelClaim&) = delete;

  ~KernelClaim() {
    const std::lock_guard lock(state_.mutex);
    for (const std::string& key : keys_) state_.claimed.erase(key);
    state_.released.notify_all();
  }

 private:
  SharedState& state_;
  std::set<std::string> keys_;
};

/// One call of HostCompiler::load.
class KernelBatch {
 public:
  KernelBatch(SharedState& state, const DiskCache& cache, const Toolchain& toolchain, bool debug)
      : state_(state), cache_(cache), toolchain_(toolchain), debug_(debug) {}

  std::vector<LoadedKernel> load(const std::vector<KernelSource>& sources, const std::string& whyNoCompiler) {
    const std::vector<KeyedKernel> kernels = keyKernels(sources, toolchain_.identity);
    std::vector<KeyedKernel> wanted;
    for (const KeyedKernel& kernel : kernels) {
      const auto [entry, isNew] = found_.emplace(kernel.key.hex(), state_.recall(kernel.key));
      if (isNew && !entry->second) wanted.push_back(kernel);
    }
    const KernelClaim claim(state_, wanted);
    std::erase_if(wanted, [&](const KeyedKernel& kernel) { return fetch(kernel); });
    printFetched();
    if (!wanted.empty() && !whyNoCompiler.empty()) throw CompilerMissing(whyNoCompiler);
    compile(wanted);
    return foundFor(kernels);
  }

  std::vector<LoadedKernel> find(const std::vector<KernelSource>& sources) {
    const std::vector<KeyedKernel> kernels = keyKernels(sources, toolchain_.identity);
    for (const KeyedKernel& kernel : kernels) fetch(kernel);
    printFetched();
    return foundFor(kernels);
  }

 private:
  std::vector<LoadedKernel> foundFor(const std::vector<KeyedKernel>& kernels) {
    std::vector<LoadedKernel> loaded;
    loaded.reserve(kernels.size());
    for (const KeyedKernel& kernel : kernels) loaded.push_back(found_[kernel.key.hex()]);
    return loaded;
  }

  void printFetched() const {
    for (const auto& [link, unit] : fetched_)
      printUnitForDebugging(toolchain_, unit, cache_.get(digestIn(link)).value_or(""));
  }

  /// Looks in memory again, since the claim may have waited for another thread, and then on disk.
  bool fetch(const KeyedKernel& kernel) {
    found_[kernel.key.hex()] = state_.recall(kernel.key);
    if (found_[kernel.key.hex()]) return true;

    const std::optional<std::string> link = cache_.get(kernel.key);
    if (!link || link->size() != sizeof(Digest)) return false;
    const Digest libraryKey = digestIn(*link);
    SharedLibrary library = state_.recall(libraryKey);
    if (!library) {
      const std::optional<std::string> image = cache_.get(libraryKey);
      if (!image) return false;
      library = loadSharedLibrary(*image);
      state_.remember(libraryKey, library);
    }
    take(kernel, library);
    if (debug_) fetched_[*link].push_back(kernel);
    ++counter("disk_cache_hits");
    return true;
  }

  void compile(const std::vector<KeyedKernel>& kernels) {
    const std::vector<CompileUnit> units = splitIntoUnits(kernels, coresForCompiling());
    std::list<UnitBuild> builds;
    for (const CompileUnit& unit : units) builds.emplace_back(toolchain_, unit);
    for (const CompileUnit& unit : units) {
      const BuiltUnit built = builds.front().finish(cache_);
      builds.pop_front();
      if (debug_) printUnitForDebugging(toolchain_, unit, built.image);
      const Digest libraryKey = digestOf(built.image);
      cache_.put(libraryKey, built.image);
      state_.remember(libraryKey, built.library);
      for (const KeyedKernel& kernel : unit) {
        cache_.put(kernel.key, linkTo(libraryKey));
        take(kernel, built.library);
      }
    }
  }

  void take(const KeyedKernel& kernel, const SharedLibrary& library) {
    const LoadedKernel code = symbolIn(library, kernel.symbol());
    state_.remember(kernel.key, code);
    found_[kernel.key.hex()] = code;
  }

  SharedState& state_;
  const DiskCache& cache_;
  const Toolchain& toolchain_;
  bool debug_;
  std::map<std::string, LoadedKernel> found_;
  std::map<std::string, CompileUnit> fetched_;  ///< By link, so that debug output shows each library once.
};

}  // namespace

struct HostCompiler::Impl {
  Config config;
  Command compiler = findCompiler(config.cxx);
  std::atomic<SharedState*> state = new SharedState;

  /// A forked child leaves its parent's state behind: threads that it lacks may hold the lock or claims.
  SharedState& stateOfThisProcess() {
    SharedState* current = state;
    if (current->process == getpid()) return *current;
    auto fresh = std::make_unique<SharedState>();
    return state.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
  }

  /// Opens the cache and probes on first use, so that a process that compiles nothing pays nothing.
  SharedState& readyState() {
    SharedState& shared = stateOfThisProcess();
    const std::lock_guard lock(shared.mutex);
    if (!shared.cache) shared.cache.emplace(config.cacheDir);
    if (!shared.toolchain) {
      shared.toolchain = compiler.empty() ? recallToolchain(config.cxxFlags, *shared.cache)
                                          : probeToolchain(compiler, config.cxxFlags, *shared.cache);
    }
    return shared;
  }
};

HostCompiler::HostCompiler(const Config& config) : impl_(new Impl{config}) {}

HostCompiler::~HostCompiler() { delete &impl_->stateOfThisProcess(); }

bool HostCompiler::available() const { return !impl_->compiler.empty(); }

std::string HostCompiler::whyUnavailable() const {
  return available() ? "" : describeMissingCompiler(impl_->config.cxx);
}

bool HostCompiler::mayLoad() const {
  if (available()) return true;
  SharedState& state = impl_->readyState();
  const std::lock_guard lock(state.mutex);
  return state.toolchain.has_value();
}

const HostTarget& HostCompiler::target() const {
  static const HostTarget withoutCompiler = {"none", "portable"};
  return mayLoad() ? impl_->readyState().toolchain->target : withoutCompiler;
}

std::vector<LoadedKernel> HostCompiler::load(const std::vector<KernelSource>& kernels) const {
  if (kernels.empty()) return {};
  if (!mayLoad()) throw CompilerMissing(whyUnavailable());
  SharedState& state = impl_->readyState();
  return KernelBatch(state, *state.cache, *state.toolchain, impl_->config.debug)
      .load(kernels, whyUnavailable());
}

std::vector<LoadedKernel> HostCompiler::find(const std::vector<KernelSource>& kernels) const {
  if (!mayLoad()) return std::vector<LoadedKernel>(kernels.size());
  SharedState& state = impl_->readyState();
  return KernelBatch(state, *state.cache, *state.toolchain, impl_->config.debug).find(kernels);
}

}  // namespace frit
