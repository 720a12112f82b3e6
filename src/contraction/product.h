// Reads a contraction kernel as a batch of matrix products and an epilogue.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "fuse/schedule.h"

namespace frit {

/// Some of a kernel's axes, the outermost first. Together they count one index of a matrix.
using AxisList = std::vector<int>;

/// One of the two values that are multiplied: a load, or else a formula.
struct Factor {
  DType dtype = DType::Float32;
  Form form;
  std::vector<Form> guards;  ///< The element is 0 unless all of these are negative.
  AxisList axes;             ///< The parallel axes along which the other factor stays the same.
  /// The formula, as a map over all axes. It stores to its last form, which is left for the caller to place.
  /// `dtype` and `form` are then those of its largest load.
  std::optional<FusedKernel> prologue;
};

struct Product {
  DType dtype = DType::Float32;  ///< Of the sums.
  Shape extents;
  std::array<Factor, 2> factors;
  AxisList batch;  ///< The parallel axes along which both factors move.
  AxisList depth;  ///< The reduced axes.
  /// A map over the parallel axes. It loads the sum from its last form, which is left for the caller to
  /// place.
  FusedKernel epilogue;

  int64_t count(const AxisList& axes) const;
};

/// Empty unless the kernel sums the products of two strided loads, or of formulas.
std::optional<Product> asContraction(const FusedKernel& kernel);
/// Empty unless those are two matrices. A product with a vector reuses no element of the
/// matrix, so the loops of an ordinary reduction already run it at the speed of memory.
std::optional<Product> asProduct(const FusedKernel& kernel);

bool isGuardedAlong(const std::vector<Form>& guards, int axis);
/// Puts the axes with the longest strides through `image` outermost.
void orderDepth(AxisList& depth, const Form& image);

/// Whether the guards of each factor fit 32 bits together.
bool guardsFit(const Product& product);
/// How many bits it takes to add up a guard's parts, along the depth and along the other axes, and see the
/// sign.
int guardBits(const Product& product, const Form& guard);

}  // namespace frit
