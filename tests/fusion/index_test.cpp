// Checks the simplification of index forms by brute force.
#include "expr/index.h"

#include <doctest/doctest.h>

#include <algorithm>

#include <functional>
#include <random>

#include "fuse/axes.h"

namespace frit::test {
namespace {

/// An index, and the same formula left unsimplified.
struct Twin {
  Index index;
  std::function<int64_t(const Shape&)> plain;
};

Twin randomIndex(std::mt19937& random, const Shape& extents, int depth) {
  const int64_t number = 1 + random() % 12;
  if (depth == 0) {
    const int axis = static_cast<int>(random() % extents.size());
    return {Index::variable(axis, extents[axis]), [=](const Shape& at) { return at[axis]; }};
  }
  const Twin a = randomIndex(random, extents, depth - 1);
  const Twin b = randomIndex(random, extents, depth - 1);
  const auto remainder = [=](const Shape& at) {
    return a.plain(at) - floorDivide(a.plain(at), number) * number;
  };
  switch (random() % 5) {
    case 0: return {a.index / number, [=](const Shape& at) { return floorDivide(a.plain(at), number); }};
    case 1: return {a.index % number, remainder};
    case 2: return {Index(number) - a.index, [=](const Shape& at) { return number - a.plain(at); }};
    default:
      return {a.index * number + b.index,
              [=](const Shape& at) { return a.plain(at) * number + b.plain(at); }};
  }
}

}  // namespace

TEST_CASE("simplified indices and their ranges agree with plain arithmetic") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const Shape extents{int64_t(1 + random() % 4), int64_t(1 + random() % 12), 6};
    const Twin twin = randomIndex(random, extents, 1 + trial % 5);
    const Range range = twin.index.range();
    bool agrees = true;
    Shape at(extents.size());
    do {
      const int64_t expected = twin.plain(at);
      agrees = agrees && substitute(twin.index, Indices(at.begin(), at.end())) == expected &&
               range.low <= expected && expected <= range.high;
    } while (advance(at, extents));
    CHECK_MESSAGE(agrees, twin.index.str());
  }
}

TEST_CASE("reshapes leave affine offsets") {
  const Index flat = Index::variable(0, 24);
  CHECK(linearize(delinearize(flat, {2, 3, 4}), {12, 4, 1}) == flat);

  const Index transposed = linearize(delinearize(flat, {2, 3, 4}), {1, 2, 6});
  Axes axes{{24}, {false}};
  const Index refined = substitute(transposed, axes.refine({transposed}));
  CHECK(std::ranges::is_permutation(axes.extents, Shape{2, 3, 4}));
  CHECK(isBijection(refined, 24));
  CHECK_FALSE(isBijection(refined * 2, 24));
}

}  // namespace frit::test
