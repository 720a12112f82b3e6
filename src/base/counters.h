#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

namespace frit {

using Counter = std::atomic<int64_t>;

/// The counter of that name, which lives as long as the process. Hot paths keep the reference.
Counter& counter(const std::string& name);
std::map<std::string, int64_t> readCounters();

}  // namespace frit
