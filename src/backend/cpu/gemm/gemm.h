// Describes the parts of the one GEMM: its matrices, its epilogue, and the preparation of its weights.
#pragma once

#include "backend/cpu/gemm/blocking.h"

namespace frit::cpu {

/// For tiles of sums with at most so many rows and columns, whose rows lie `stride` apart.
run::TileKernel describeEpilogue(const Product& product, int64_t rows, int64_t columns, int64_t stride,
                                 PlanWriter& writer);

/// Turns the right factor into panels as `how` says, and returns their place. That happens once for a
/// constant that it would not widen, and otherwise in a step of each call.
run::Place preparePanels(const Product& product, run::Preparation how, bool once, PlanWriter& writer);

/// Finds the levels of a constant right factor for a narrow core, once, and returns their place.
run::Place prepareLevels(const Product& product, const run::Core& core, PlanWriter& writer);

/// If `isPacked`, its tiles will come with panels.
run::Gemm describeGemm(const Product& product, run::Core core, const Blocking& blocking, bool isPacked,
                       PlanWriter& writer);
/// The same with its tiles, cut for so many threads. It has no panels yet.
run::Product describeProduct(const Product& product, const run::Core& core, bool isPacked, int threads,
                             PlanWriter& writer);

}  // namespace frit::cpu
