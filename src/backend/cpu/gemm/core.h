// Chooses the instructions that multiply.
#pragma once

#include "backend/cpu/gemm/matrix.h"

namespace frit::cpu {

/// How many rows of the left matrix go to the core at a time: whole register tiles, and whole vectors.
constexpr int64_t kStripRows = 48;

/// Whether AMX may be used.
bool hasTiles(const HostTarget& target);

/// The core for products of so many rows, depth and columns. It has no kernel until `requestCore`.
run::Core chooseCore(const Product& product, int64_t rows, int64_t depth, int64_t columns,
                     const PlanWriter& writer);
/// For calls with at most so many rows.
void requestCore(run::Core& core, const Product& product, int64_t rows, bool dots, PlanWriter& writer);

/// Whether it runs on AMX.
inline bool isOnTiles(const run::Core& core) { return core.rowUnit != kTileRows; }

}  // namespace frit::cpu
