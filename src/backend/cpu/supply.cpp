#include "backend/cpu/supply.h"

#include <algorithm>

namespace frit::cpu {

CompilingSupply::~CompilingSupply() {
  for (const auto& [key, task] : underWay_) task.wait();
}

std::vector<LoadedKernel> CompilingSupply::gather(const std::vector<KernelRequest>& requests, bool compiles) {
  std::vector<LoadedKernel> loaded;
  std::vector<KernelSource> missing;
  for (const KernelRequest& request : requests) {
    if (!loaded.emplace_back(kernels_.find(request.key))) missing.push_back(request.print());
  }
  if (missing.empty()) return loaded;
  const std::vector<LoadedKernel> found = compiles ? compiler_.load(missing) : compiler_.find(missing);
  for (size_t k = 0, next = 0; k < loaded.size(); ++k) {
    if (loaded[k]) continue;
    if (const LoadedKernel& code = found[next++]) loaded[k] = kernels_.insert(requests[k].key, code);
  }
  return loaded;
}

std::vector<LoadedKernel> CompilingSupply::load(const std::vector<KernelRequest>& requests) {
  return gather(requests, true);
}

bool CompilingSupply::fetch(const std::vector<KernelRequest>& requests) {
  return std::ranges::count(gather(requests, false), nullptr) == 0;
}

std::vector<BackgroundTask> CompilingSupply::compileInBackground(const std::vector<KernelRequest>& requests) {
  std::vector<BackgroundTask> tasks;
  std::vector<KernelRequest> wanted;
  for (const KernelRequest& request : requests) {
    if (isLoaded(request.key)) continue;
    std::unique_lock lock(mutex_);
    std::erase_if(underWay_, [](const auto& entry) { return !entry.second.isRunning(); });
    const auto begun = std::ranges::find(underWay_, request.key, &decltype(underWay_)::value_type::first);
    if (begun != underWay_.end()) {
      tasks.push_back(begun->second);
      continue;
    }
    lock.unlock();
    // A request's own way to print needs its job, which may be gone by then.
    wanted.push_back({request.key, [source = request.print()] { return source; }});
  }
  if (wanted.empty()) return tasks;
  const BackgroundTask& task = tasks.emplace_back([this, wanted] {
    try {
      load(wanted);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next `load` meets it again
    }
  });
  const std::lock_guard lock(mutex_);
  for (const KernelRequest& request : wanted) underWay_.emplace_back(request.key, task);
  return tasks;
}

}  // namespace frit::cpu
