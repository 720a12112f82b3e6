// Describes the parts of the one GEMM: its core, its epilogue, and the preparation of its weights.
#pragma once

#include "backend/cpu/gemm/blocking.h"

namespace frit::cpu {

/// The core for products of so many rows, depth and columns. It has no kernels until `requestCore`.
run::Core chooseCore(const Product& product, int64_t rows, int64_t depth, int64_t columns,
                     const PlanWriter& writer);
/// For blocks of at most that depth.
void requestCore(run::Core& core, DType dtype, int64_t depth, bool dots, PlanWriter& writer);

/// For tiles of sums with at most so many rows and columns, whose rows lie `stride` apart.
run::TileKernel describeEpilogue(const Product& product, int64_t rows, int64_t columns, int64_t stride,
                                 PlanWriter& writer);

/// Turns the right factor into panels as `how` says, and returns their place. That happens once for a
/// constant that it would not widen, and otherwise in a step of each call.
run::Place preparePanels(const Product& product, run::Preparation how, bool once, PlanWriter& writer);

/// If `isPacked`, its tiles will come with panels.
run::Gemm describeGemm(const Product& product, run::Core core, const Blocking& blocking, bool isPacked,
                       PlanWriter& writer);

}  // namespace frit::cpu
