// Finds the geometry of a convolution in the strides and guards of a contraction.
#pragma once

#include "contraction/product.h"

namespace frit {

/// One spatial dimension. Tap t of result r reads pixel r * stride + t * dilation.
struct Side {
  int resultAxis = -1;  ///< Either may be -1, for an extent of 1.
  int tapAxis = -1;
  int64_t results = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t step = 0;   ///< The elements from one pixel to the next.
  int64_t begin = 0;  ///< The pixels that are not padding.
  int64_t end = 0;

  int64_t pixels() const { return (results - 1) * stride + (taps - 1) * dilation + 1; }
  /// Whether neighbouring results share pixels.
  bool overlaps() const { return results * taps > pixels(); }
};

/// Of one or two dimensions.
struct Convolution {
  Product product;  ///< The filter is its first factor, and its taps run forward through the image.
  Side down;
  Side across;
  AxisList images;
  AxisList channels;         ///< Of the image. They are summed, unless the convolution is depthwise.
  bool isDepthwise = false;  ///< Each result sums the taps of one channel.

  const Factor& image() const { return product.factors[1]; }
};

std::optional<Convolution> asConvolution(Product product);
/// Normalising has forgotten which axis is which, and asConvolution guesses. These are all the readings of a
/// product whose first factor is the filter, for a caller that can tell the right one by its layout.
std::vector<Convolution> denseReadings(const Product& product);

/// Whether some factor is read through windows: it has padding, or several axes of depth.
bool hasWindows(const Product& product);

/// Whether the kernel is a convolution over one channel, with so few taps that a map can hold them all.
bool canWriteOutTaps(const FusedKernel& kernel);
/// That map.
FusedKernel writeOutTaps(const FusedKernel& kernel);

}  // namespace frit
