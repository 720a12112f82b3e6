#include "base/shape.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/error.h"

namespace frit {

int64_t numel(const Shape& sizes) {
  if (sizes.size() > kMaxRank) fail("rank {} is past the limit of {}", sizes.size(), kMaxRank);
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : sizes) {
    if (size < 0) fail("negative size in {}", str(sizes));
    empty = empty || size == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > kMaxElements) {
      fail("shape {} is past the limit of 2^48 elements", str(sizes));
    }
  }
  return empty ? 0 : count;
}

Shape contiguousStrides(const Shape& sizes) {
  Shape strides(sizes.size(), 1);
  for (size_t dim = sizes.size(); dim-- > 1;)
    strides[dim - 1] = strides[dim] * std::max<int64_t>(sizes[dim], 1);
  return strides;
}

Shape stridesInOrder(const Shape& sizes, const std::vector<int>& order) {
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (const int dim : order) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(sizes[dim], 1);
  }
  return strides;
}

Shape denseStrides(const Shape& sizes, const Shape& like) {
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) {
    return std::abs(like[a]) != std::abs(like[b]) ? std::abs(like[a]) < std::abs(like[b]) : a > b;
  });
  return stridesInOrder(sizes, order);
}

bool isContiguous(const Shape& sizes, const Shape& strides) {
  if (numel(sizes) == 0) return true;
  int64_t expected = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (sizes[dim] != 1 && strides[dim] != expected) return false;
    expected *= sizes[dim];
  }
  return true;
}

bool mayOverlap(const Shape& sizes, const Shape& strides) {
  if (isContiguous(sizes, strides)) return false;
  // Each dimension must step over all that the ones with shorter strides reach.
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    int64_t reach = 0;
    for (size_t other = 0; other < sizes.size(); ++other) {
      const int64_t step = std::abs(strides[other]);
      if (other != dim && step <= std::abs(strides[dim])) reach += step * (sizes[other] - 1);
    }
    if (sizes[dim] > 1 && std::abs(strides[dim]) <= reach) return true;
  }
  return false;
}

Shape broadcastShapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t dim = 0; dim < shorter.size(); ++dim) {
    int64_t& size = result[result.size() - shorter.size() + dim];
    if (size == 1) size = shorter[dim];
    if (shorter[dim] != 1 && shorter[dim] != size) fail("cannot broadcast {} with {}", str(a), str(b));
  }
  return result;
}

std::string str(const Shape& sizes) { return fmt::format("[{}]", fmt::join(sizes, ", ")); }

bool advance(Shape& position, const Shape& sizes) {
  for (size_t dim = sizes.size(); dim-- > 0;) {
    if (++position[dim] < sizes[dim]) return true;
    position[dim] = 0;
  }
  return false;
}

Shape countFrom(int64_t first, int64_t end) {
  Shape values(std::max<int64_t>(end - first, 0));
  std::iota(values.begin(), values.end(), first);
  return values;
}

Shape withSize(Shape sizes, size_t dim, int64_t size) {
  sizes.at(dim) = size;
  return sizes;
}

}  // namespace frit
