#include "base/error.h"

#include <cstdio>
#include <mutex>
#include <set>

#include "base/brief_mutex.h"

namespace frit {

void warnOnce(const std::string& message) {
  static BriefMutex mutex;
  static std::set<std::string> printed;
  const std::lock_guard lock(mutex);
  if (printed.insert(message).second) std::fputs(("frit: warning: " + message + "\n").c_str(), stderr);
}

}  // namespace frit
