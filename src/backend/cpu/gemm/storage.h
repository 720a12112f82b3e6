// Stores a temporary as bfloat16s or bytes where a product would narrow it anyway. Its producer then does
// that once, and the core reads its rows where they lie.
#pragma once

#include "backend/cpu/plan_writer.h"

namespace frit::cpu {

/// A job with such temporaries. Every result keeps its bits, but for the order in which products are summed.
class NarrowedJob {
 public:
  /// `job` must outlive it.
  NarrowedJob(const BackendJob& job, const HostTarget& target);

  const BackendJob& get() const { return changed_ ? *changed_ : plain_; }

 private:
  const BackendJob& plain_;
  std::unique_ptr<BackendJob> changed_;
};

}  // namespace frit::cpu
