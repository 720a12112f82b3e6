// Finds arguments that share memory with one that the call writes.
#pragma once

#include <span>
#include <vector>

#include "base/tensor.h"

namespace frit {

/// The bytes that an argument spans, which are known for a plan before its address is.
struct Extent {
  int argument = 0;
  ByteSpan span;
  bool written = false;
};

struct Overlap {
  int written = 0;  ///< An argument that the call writes.
  int other = 0;
  int64_t distance = 0;  ///< Between their addresses.
};

/// The pairs whose spans meet, which does not prove that any element is shared. If there are none, as is
/// usual, it allocates nothing.
std::vector<Overlap> findOverlaps(const std::vector<Extent>& extents, std::span<void* const> addresses);

// These two are exact, and may take time in proportion to the tensors' sizes.
bool shareElements(const Tensor& a, const Tensor& b);
bool repeatsElements(const Tensor& tensor);

}  // namespace frit
