// What stands behind a CompiledFusion: an annotated graph and its plans.
#pragma once

#include <atomic>

#include "base/brief_mutex.h"
#include "base/lru.h"
#include "runtime/plan.h"

namespace frit {

class Fusion {
 public:
  explicit Fusion(AnnotatedGraph annotated) : annotated_(std::move(annotated)) {}

  /// Plans and compiles for example arguments, as far as that needs none of their data.
  std::shared_ptr<const Plan> prepare(Arguments inputs, std::optional<Arguments> outputs);
  void launch(Arguments inputs, Arguments outputs, void* stream);
  std::vector<Tensor> run(Arguments inputs, void* stream);

  const AnnotatedGraph& annotated() const { return annotated_; }
  /// Of the first plan.
  const BackendJob& example() const { return example_; }

 private:
  struct Call;
  /// Room for a plan for each length that a sentence encoder sees.
  static constexpr int64_t kMaxPlans = 256;
  static constexpr int64_t kPlanCacheBytes = 32 << 20;
  /// A program that takes turns among a few sizes never plans again, however large their plans are.
  static constexpr size_t kMinPlans = 8;

  Digest planKey(Call& call, const std::vector<Overlap>& overlaps, bool withFloats) const;
  std::shared_ptr<const Plan> findPlan(Call& call, const CallArguments& passed);
  std::shared_ptr<const Plan> planCall(Call& call, CallArguments passed);
  /// Runs all that comes before a call's last kernels, and returns the plan that has those.
  std::shared_ptr<const Plan> runSegments(Call& call, CallArguments passed, const Queue& queue);

  AnnotatedGraph annotated_;
  LruCache<const Plan> plans_{kPlanCacheBytes, kMinPlans};
  FoldedConstants folded_;
  CallMemory::Spare spareMemory_;
  std::atomic<bool> readsFloats_ = false;  ///< Some plan depended on a float input, so keys now hold those.
  std::atomic<bool> hasExample_ = false;
  BriefMutex exampleMutex_;
  BackendJob example_;
};

}  // namespace frit
