// How a plan makes do with a fixed set of kernels, as a built library must.
#pragma once

#include "backend/cpu/loops/tuning.h"
#include "backend/cpu/supply.h"

namespace frit::cpu {

/// In place of a loop kernel that the supply lacks, it takes the general twin, or else the unfused kernel.
PlanWriter::Adapt settlingFor(const KernelSupply& supply);

/// For plans that run once: of the kernels that the fuser prints, it compiles only the unfused one.
class UnfusedSupply : public CompilingSupply {
 public:
  using CompilingSupply::CompilingSupply;
  bool lacksLoops(const Digest& /*key*/) const override { return true; }
};

bool lacksAny(const KernelSupply& supply, const PlanWriter& writer);

/// Adds the steps of a launch, as plain loops if the supply lacks a kernel of its method.
Method addStepsWithin(const KernelSupply& supply, Launch launch, PlanWriter& writer);

/// The same job with each kernel as a launch of its own, so that plain loops can run it.
BackendJob unlinked(BackendJob job);

}  // namespace frit::cpu
