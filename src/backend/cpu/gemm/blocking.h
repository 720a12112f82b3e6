// Chooses how a matrix product is turned and cut into blocks. None of this reaches a kernel's source.
#pragma once

#include "backend/cpu/gemm/core.h"

namespace frit::cpu {

/// Multiplications that take about as long as waking the other threads several times over.
constexpr int64_t kMinParallelProducts = 1 << 18;
/// With so many tiles for each thread, one more hardly matters.
constexpr int64_t kManyTasks = 16;
/// A tile of fewer products takes too little time to be worth handing to another thread.
constexpr int64_t kMinTileProducts = 1 << 19;

/// The sums are computed one tile at a time, and each tile one block of the depth at a time. Only `dots` and
/// `depth` affect the result, and they do not depend on the number of threads. run::Gemm explains the flags.
struct Blocking {
  bool dots = false;
  bool streams = false;
  bool keeps = false;
  bool byRows = false;
  bool byMatrices = false;
  int64_t down = 1;  ///< The tiles of one matrix.
  int64_t across = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
};

/// How much data may stay in the second-level cache while other data stream through it.
int64_t keptBytes();

/// The depth of the longest block for a core that reads narrow rows in place.
int64_t deepestWords(const Product& product, Encoding encoding);

/// Threads that share out the rows each read all the weights, but only what they wrote themselves in the
/// step before. Whether that moves less memory than sharing out the columns does.
bool sharesOutRows(const Product& product, int threads);

/// Whether the right factor is packed once, for all calls. A narrow weight is not: that would widen it.
bool isPackedOnce(const Product& product, const Schedule& schedule);
/// Whether the lanes should lie along the depth.
bool prefersDots(const Product& product, const PlanWriter& writer);

/// Puts the factor that is cheaper to pack on the right. Typically that is a constant, or else it leaves
/// large weights on the left, where they are read in place.
void orient(Product& product, const PlanWriter& writer);

/// The tiles are cut to share out evenly among `threads`. If `isPacked`, the right matrix is ready in
/// panels.
Blocking chooseBlocking(const Product& product, const run::Core& core, bool isPacked, int threads,
                        const PlanWriter& writer);

/// Whether the stores of the epilogue are closer together from column to column than from row to row.
bool storesAlongColumns(const Product& product);

}  // namespace frit::cpu
