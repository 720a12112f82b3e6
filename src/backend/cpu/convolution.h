// Finds the shape of a convolution again in the strides and guards of a product.
#pragma once

#include "backend/cpu/gemm/matrix.h"

namespace frit::cpu {

/// One spatial dimension. Tap t of result r reads pixel r * stride + t * dilation.
struct Side {
  int64_t results = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t step = 0;  ///< The elements from one pixel to the next.
  Range inside;      ///< The pixels that are not padding.

  /// The pixels that some results read, from the first to the last.
  Range pixelsOf(Range part) const {
    return {part.begin * stride, (part.end - 1) * stride + (taps - 1) * dilation + 1};
  }
};

/// Orders the depth, and turns its axes round, so that it runs forward through the image on the right. A
/// transposed convolution's taps run backward.
void followImage(Product& product);

/// The side that an axis of results and one of taps make, for the image on the right. Either may be -1, for
/// none. It takes the guards that depend on just its pixel out of `guards`.
Side readSide(const Product& product, int axis, int tap, std::vector<Form>& guards);

}  // namespace frit::cpu
