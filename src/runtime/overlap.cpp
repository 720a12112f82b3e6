#include "runtime/overlap.h"

#include <algorithm>
#include <numeric>

namespace frit {
namespace {

struct Interval {
  intptr_t begin;
  intptr_t end;
  const Extent* extent;
};

Interval intervalOf(const Tensor& tensor) {
  const ByteSpan span = byteSpan(tensor.sizes(), tensor.strides(), tensor.dtype());
  const auto address = reinterpret_cast<intptr_t>(tensor.data());
  return {address + span.begin, address + span.end, nullptr};
}

/// The addresses of a tensor's elements, in order. A dimension of stride 0 counts once.
std::vector<intptr_t> elementAddresses(const Tensor& tensor) {
  Shape sizes = tensor.sizes();
  for (size_t dim = 0; dim < sizes.size(); ++dim) sizes[dim] = tensor.strides()[dim] == 0 ? 1 : sizes[dim];
  std::vector<intptr_t> addresses;
  Shape position(sizes.size());
  do {
    const int64_t offset =
        std::inner_product(position.begin(), position.end(), tensor.strides().begin(), int64_t{0});
    addresses.push_back(reinterpret_cast<intptr_t>(tensor.data()) + offset * elementSize(tensor.dtype()));
  } while (advance(position, sizes));
  std::ranges::sort(addresses);
  return addresses;
}

}  // namespace

std::vector<Overlap> findOverlaps(const std::vector<Extent>& extents, std::span<void* const> addresses) {
  thread_local std::vector<Interval> threadIntervals;
  std::vector<Interval>& intervals = threadIntervals;
  intervals.clear();
  for (const Extent& extent : extents) {
    const auto address = reinterpret_cast<intptr_t>(addresses[extent.argument]);
    intervals.push_back({address + extent.span.begin, address + extent.span.end, &extent});
  }
  std::sort(intervals.begin(), intervals.end(),
            [](const Interval& a, const Interval& b) { return a.begin < b.begin; });

  std::vector<Overlap> overlaps;
  for (auto first = intervals.begin(); first != intervals.end(); ++first) {
    for (auto second = first + 1; second != intervals.end() && second->begin < first->end; ++second) {
      const Extent* written = first->extent;
      const Extent* other = second->extent;
      if (!written->written || (other->written && other->argument > written->argument))
        std::swap(written, other);
      if (!written->written) continue;
      overlaps.push_back({written->argument, other->argument,
                          static_cast<char*>(addresses[other->argument]) -
                              static_cast<char*>(addresses[written->argument])});
    }
  }
  return overlaps;
}

bool shareElements(const Tensor& a, const Tensor& b) {
  const Interval first = intervalOf(a);
  const Interval second = intervalOf(b);
  if (first.begin >= second.end || second.begin >= first.end) return false;
  if (a.data() == b.data()) return true;
  const std::vector<intptr_t> others = elementAddresses(b);
  return std::ranges::any_of(elementAddresses(a), [&](intptr_t address) {
    const auto next = std::ranges::upper_bound(others, address - elementSize(b.dtype()));
    return next != others.end() && *next < address + elementSize(a.dtype());
  });
}

bool repeatsElements(const Tensor& tensor) {
  if (!mayOverlap(tensor.sizes(), tensor.strides())) return false;
  const std::vector<intptr_t> addresses = elementAddresses(tensor);
  return std::ssize(addresses) < tensor.numel() || std::ranges::adjacent_find(addresses) != addresses.end();
}

}  // namespace frit
