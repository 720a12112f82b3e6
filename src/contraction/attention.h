// Finds attention: a product, a reduction over each of its rows, and a product of those rows. The three can
// run one band of rows at a time, so the matrices between them never exist as a whole.
#pragma once

#include "contraction/product.h"

namespace frit {

/// In both products the left factor has the queries' axes, and batch and query together count the rows of the
/// matrices that the kernels hand on.
struct Attention {
  Product scores;
  Product values;
  std::array<int, 2> handed;  ///< The buffers of the scores and of their weights.

  /// How many rows in a row share their keys and their values.
  int64_t queries() const;
};

std::optional<Attention> asAttention(const FusedKernel& scores, const FusedKernel& rows,
                                     const FusedKernel& values);

/// Brings the three kernels of each attention together and links them, and takes the buffers between them out
/// of the workspace. This is for back ends that run linked kernels as one. With `fewQueries` it also links
/// those of a decoder, whose heads share their keys. That changes the order of their sums.
void linkAttention(Schedule& schedule, const std::vector<Result>& results, bool fewQueries);

}  // namespace frit
