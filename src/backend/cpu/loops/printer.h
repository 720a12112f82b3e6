// Prints a CPU kernel by filling the loop templates.
#pragma once

#include "backend/cpu/loops/tuning.h"

namespace frit::cpu {

/// How a kernel's work divides into passes, and what it holds in scratch memory.
struct Passes {
  /// For each pass over the reduced axes: the reductions, stores and checks that it is for.
  std::vector<std::vector<ValueNumber>> goals;
  /// The stores and checks that follow the passes. In a map, that is all of them.
  std::vector<ValueNumber> finalGoals;
  /// By value: the pass that leaves it in a scratch array for later ones, or -1. In a map, pass 0 computes
  /// what is the same in all rows of a tile.
  std::vector<int> keptBy;
  /// By value: the pass that prefetches for this load or store, or -1. A map's rows are its pass 1.
  std::vector<int> prefetchedBy;
  int reductions = 0;
  int reducingPasses = 0;  ///< All passes but perhaps the last.
  int scratchArrays = 0;
};

Passes planPasses(const Kernel& code, const Tuning& tuning);

KernelSource printKernel(const Kernel& code, const Tuning& tuning, const std::vector<Origin>& origins);

}  // namespace frit::cpu
