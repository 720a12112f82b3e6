#pragma once

namespace frit {

/// A mutex that `fork` waits for, so that no child inherits it locked by a thread that the child lacks.
/// Several may share one lock: while holding it, take no other and run none of a user's code.
class BriefMutex {
 public:
  void lock();
  void unlock();
};

}  // namespace frit
