// Chooses how a matrix product is turned and cut into blocks. None of this reaches a kernel's source.
#pragma once

#include "backend/cpu/gemm/matrix.h"

namespace frit::cpu {

/// Multiplications that take about as long as waking the other threads several times over.
constexpr int64_t kMinParallelProducts = 1 << 18;

/// The sums are computed one tile at a time, and each tile one block of the depth at a time. Only `dots` and
/// `depth` affect the result, and they do not depend on the number of threads.
struct Blocking {
  bool dots = false;     ///< The lanes lie along the depth, since there are too few columns to fill a panel.
  bool streams = false;  ///< There are so few rows that the right matrix is read in place.
  bool keeps = false;    ///< A tile leaves all its packed blocks for the tile below it.
  int lanes = 1;
  int64_t panelWidth = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
};

/// Puts the factor that is cheaper to pack on the right. Typically that leaves large weights on the left,
/// where they are read in place.
void orient(Product& product, const HostTarget& target);

/// The tiles are cut to share out evenly among `threads`.
Blocking chooseBlocking(const Product& product, const HostTarget& target, int threads);

/// Whether the stores of the epilogue are closer together from column to column than from row to row.
bool storesAlongColumns(const Product& product);

}  // namespace frit::cpu
