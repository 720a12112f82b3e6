#include "fuse/axes.h"

#include <algorithm>
#include <cstdlib>
#include <optional>

namespace frit {
namespace {

struct Split {
  size_t axis;
  int64_t inner;
};

/// Finds an axis that crosses the boundary of a digit, and divides evenly there.
std::optional<Split> findSplit(const Index& index, const Shape& extents) {
  for (const Term& term : index.terms()) {
    if (!term.digit) continue;
    const auto& [value, divisor, modulus] = *term.digit;
    if (const auto nested = findSplit(value, extents)) return nested;
    for (const int64_t boundary : {divisor, divisor * modulus}) {
      for (const Term& part : value.terms()) {
        if (part.variable < 0 || boundary % part.coefficient != 0) continue;
        const int64_t inner = boundary / std::abs(part.coefficient);
        const int64_t extent = extents[part.variable];
        if (inner > 1 && inner < extent && extent % inner == 0)
          return Split{static_cast<size_t>(part.variable), inner};
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Index Axes::append(int64_t extent, bool isReduced) {
  if (extent == 1) return 0;
  extents.push_back(extent);
  reduced.push_back(isReduced);
  return variable(size() - 1);
}

Indices Axes::split(size_t axis, int64_t inner) {
  extents[axis] /= inner;
  extents.insert(extents.begin() + axis + 1, inner);
  reduced.insert(reduced.begin() + axis + 1, static_cast<bool>(reduced[axis]));
  Indices old = variables(extents);
  old[axis] = old[axis] * inner + old[axis + 1];
  old.erase(old.begin() + axis + 1);
  return old;
}

Indices Axes::refine(Indices indices) {
  Indices old;
  for (size_t next = 0; next < indices.size();) {
    const std::optional<Split> found = findSplit(indices[next], extents);
    if (!found) {
      ++next;
      continue;
    }
    const Indices step = split(found->axis, found->inner);
    indices = substitute(indices, step);
    old = old.empty() ? step : substitute(old, step);
    next = 0;
  }
  return old;
}

bool isBijection(const Index& index, int64_t count) {
  if (!index.isAffine() || index.constant() != 0) return false;
  int64_t covered = 1;
  for (size_t placed = 0; placed < index.terms().size(); ++placed) {
    const auto next = std::ranges::find(index.terms(), covered, &Term::coefficient);
    if (next == index.terms().end()) return false;
    covered *= next->range.high + 1;
  }
  return covered == count;
}

}  // namespace frit
