// Sizes and strides.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace frit {

using Shape = std::vector<int64_t>;

constexpr size_t kMaxRank = 64;
/// No tensor, real or intermediate, has more elements or a larger offset. So index math cannot overflow.
constexpr int64_t kMaxElements = int64_t{1} << 48;

/// Fails on a negative size, and past the limits above.
int64_t numel(const Shape& sizes);
Shape contiguousStrides(const Shape& sizes);
/// Strides without gaps for the dimensions in `order`, the innermost first. Any others get 0.
Shape stridesInOrder(const Shape& sizes, const std::vector<int>& order);
/// Strides without gaps that order the dimensions as `like` does. Ties keep row-major order.
Shape denseStrides(const Shape& sizes, const Shape& like);
bool isContiguous(const Shape& sizes, const Shape& strides);
/// False only if no two elements share an address.
bool mayOverlap(const Shape& sizes, const Shape& strides);
/// Fails with "cannot broadcast [4, 3] with [5]".
Shape broadcastShapes(const Shape& a, const Shape& b);
/// As "[4, 3]".
std::string str(const Shape& sizes);

/// Steps `position` to the next one in row-major order. After the last it returns false.
bool advance(Shape& position, const Shape& sizes);

/// `first` and the integers after it, up to `end`.
Shape countFrom(int64_t first, int64_t end);
Shape withSize(Shape sizes, size_t dim, int64_t size);

/// The sizes or indices before the last `count`.
template <class Values>
Values dropLast(const Values& values, int64_t count) {
  return {values.begin(), values.end() - std::min(count, std::ssize(values))};
}

template <class Values>
Values takeLast(const Values& values, int64_t count) {
  return {values.end() - std::min(count, std::ssize(values)), values.end()};
}

template <class Values>
Values append(Values values, const std::type_identity_t<Values>& more) {
  values.insert(values.end(), more.begin(), more.end());
  return values;
}

constexpr int64_t floorDivide(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}
constexpr int64_t ceilDivide(int64_t a, int64_t b) { return -floorDivide(-a, b); }
constexpr int64_t roundUp(int64_t a, int64_t b) { return ceilDivide(a, b) * b; }
/// A length near `wanted` that cuts `extent` into nearly equal multiples of `unit`.
constexpr int64_t evenPiece(int64_t extent, int64_t wanted, int64_t unit) {
  return roundUp(ceilDivide(extent, ceilDivide(extent, wanted)), unit);
}

}  // namespace frit
