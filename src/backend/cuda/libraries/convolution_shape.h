// Recognises a convolution over packed tensors in the strides and guards of a contraction.
#pragma once

#include <array>

#include "contraction/product.h"

namespace frit::cuda {

/// Sizes and strides are in the order batch (for the filter, output channel), channel, height, width.
struct ConvolutionShape {
  using Four = std::array<int64_t, 4>;
  using Two = std::array<int64_t, 2>;

  Four imageSizes{}, imageStrides{}, filterSizes{}, sumSizes{}, sumStrides{};
  bool filterIsChannelsLast = false;
  int64_t groups = 1;
  Two padding{}, stride{}, dilation{};
  Shape axisStrides;  ///< Of the sums, along the kernel's parallel axes.
};

/// The first factor is the image, and the second the filter.
std::optional<ConvolutionShape> findConvolution(const Product& product, const Schedule& schedule);

}  // namespace frit::cuda
