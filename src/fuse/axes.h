// The axes that a group iterates over. Splitting them turns the quotients and remainders that reshapes leave
// in indices back into plain variables.
#pragma once

#include <vector>

#include "expr/index.h"

namespace frit {

/// Axis k is variable k.
struct Axes {
  Shape extents;
  std::vector<bool> reduced;

  size_t size() const { return extents.size(); }
  Index variable(size_t axis) const { return Index::variable(static_cast<int>(axis), extents[axis]); }
  /// Adds an axis, unless its extent is 1, and returns its variable.
  Index append(int64_t extent, bool isReduced);
  /// Splits an axis in two, the second of extent `inner`. Returns the old variables in terms of the new.
  Indices split(size_t axis, int64_t inner);
  /// Splits axes for as long as that makes `indices` more affine. Returns the old variables in terms of the
  /// new, or nothing if no axis was split.
  Indices refine(Indices indices);
};

/// Whether an affine index takes each value from 0 to count - 1 exactly once.
bool isBijection(const Index& index, int64_t count);

}  // namespace frit
