// What stands behind a CompiledFusion: an annotated graph and its plans.
#pragma once

#include <atomic>

#include "base/brief_mutex.h"
#include "base/lru.h"
#include "runtime/plan.h"

namespace frit {

class Fusion {
 public:
  explicit Fusion(Subject subject) : subject_(std::move(subject)) {}

  /// Plans and compiles for example arguments.
  void prepare(Arguments inputs, std::optional<Arguments> outputs);
  void launch(Arguments inputs, Arguments outputs, void* stream);
  std::vector<Tensor> run(Arguments inputs, void* stream);

  const Subject& subject() const { return subject_; }
  /// Of the first plan.
  const Blueprint& example() const { return example_; }

 private:
  struct Call;
  static constexpr size_t kMaxPlans = 256;

  Call& describeCall(Arguments inputs, std::optional<Arguments> outputs) const;
  Digest planKey(Call& call, const std::vector<Overlap>& overlaps, bool withFloats) const;
  std::shared_ptr<const Plan> findPlan(Call& call, const Request& request);
  std::shared_ptr<const Plan> planCall(Call& call, Request request);

  Subject subject_;
  LruCache<const Plan> plans_{kMaxPlans};
  FoldedConstants folded_;
  std::atomic<bool> readsFloats_ = false;  ///< Some plan depended on a float input, so keys now hold those.
  std::atomic<bool> hasExample_ = false;
  BriefMutex exampleMutex_;
  Blueprint example_;
};

}  // namespace frit
