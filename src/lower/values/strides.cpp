#include "lower/values/strides.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace frit {
namespace {

/// Equal but for dimensions of one element, whose strides mean nothing.
bool sameLayout(const Shape& sizes, const Shape& a, const Shape& b) {
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1 && a[dim] != b[dim]) return numel(sizes) == 0;
  }
  return true;
}

/// Positive if dimension `a` lies outside `b`, negative if inside, and 0 if no operand says. The first
/// decides.
int64_t compareDimensions(const std::vector<Shape>& operands, size_t a, size_t b) {
  for (const Shape& strides : operands) {
    const int64_t difference = std::abs(strides[a]) - std::abs(strides[b]);
    if (strides[a] != 0 && strides[b] != 0 && difference != 0) return difference;
  }
  return 0;
}

}  // namespace

MemoryFormat memoryFormat(const Operand& code) {
  if (code.isNone()) return MemoryFormat::Preserve;
  if (code.integer() < 0 || code.integer() > static_cast<int64_t>(MemoryFormat::ChannelsLast3d)) {
    fail("there is no memory format with code {}", code.integer());
  }
  return static_cast<MemoryFormat>(code.integer());
}

bool suitsRank(MemoryFormat format, size_t rank) {
  return format < MemoryFormat::ChannelsLast || rank == (format == MemoryFormat::ChannelsLast ? 4 : 5);
}

Shape formatStrides(const Shape& sizes, MemoryFormat format) {
  Shape strides = contiguousStrides(sizes);
  if (format < MemoryFormat::ChannelsLast) return strides;
  if (!suitsRank(format, sizes.size())) fail("this channels-last format does not suit shape {}", str(sizes));
  strides[1] = 0;
  return denseStrides(sizes, strides);
}

bool hasFormat(const Shape& sizes, const Shape& strides, MemoryFormat format) {
  return sameLayout(sizes, strides, formatStrides(sizes, format));
}

MemoryFormat suggestedFormat(const Shape& sizes, const Shape& strides) {
  if ((sizes.size() != 4 && sizes.size() != 5) || isContiguous(sizes, strides) || strides[1] == 0) {
    return MemoryFormat::Contiguous;
  }
  const MemoryFormat format = sizes.size() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  return hasFormat(sizes, denseStrides(sizes, strides), format) ? format : MemoryFormat::Contiguous;
}

Shape elementwiseStrides(const Shape& sizes, const std::vector<Shape>& operands) {
  // From the innermost dimension outwards. The comparison is no total order, so std::sort will not do.
  std::vector<int> order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  for (size_t next = 1; next < order.size(); ++next) {
    size_t moving = next;
    for (size_t other = next; other-- > 0;) {
      const int64_t comparison = compareDimensions(operands, order[other], order[moving]);
      if (comparison < 0) break;
      if (comparison > 0) std::swap(order[other], order[std::exchange(moving, other)]);
    }
  }
  return stridesInOrder(sizes, order);
}

bool canView(const Shape& sizes, const Shape& strides, const Shape& target) {
  if (numel(sizes) == 0) return true;
  // Wherever the strides do not continue from one dimension to the next, the target must have a seam too.
  const Shape seams = contiguousStrides(target);
  int64_t inner = 1;
  int64_t continued = 0;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (sizes[dim] == 1) continue;
    if (inner > 1 && strides[dim] != continued && std::ranges::count(seams, inner) == 0) return false;
    inner *= sizes[dim];
    continued = strides[dim] * sizes[dim];
  }
  return true;
}

}  // namespace frit
