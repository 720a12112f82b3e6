#include "base/counters.h"

#include <mutex>

#include "base/brief_mutex.h"

namespace frit {
namespace {

struct CounterTable {
  CounterTable() {
    for (const char* name : {"compiler_runs", "disk_cache_hits", "interpreted", "kernels_compiled",
                             "kernels_launched", "plans"}) {
      counters[name];
    }
  }

  BriefMutex mutex;
  std::map<std::string, Counter> counters;
};

CounterTable& counterTable() {
  static auto* table = new CounterTable;  // never destroyed: other threads may count during exit
  return *table;
}

}  // namespace

Counter& counter(const std::string& name) {
  const std::lock_guard lock(counterTable().mutex);
  return counterTable().counters[name];
}

std::map<std::string, int64_t> readCounters() {
  const std::lock_guard lock(counterTable().mutex);
  return {counterTable().counters.begin(), counterTable().counters.end()};
}

}  // namespace frit
