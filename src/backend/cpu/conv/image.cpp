// Describes an image for the methods whose lanes are its channels.
#include "backend/cpu/conv/steps.h"
#include "backend/cpu/gemm/matrix.h"

namespace frit::cpu {

bool hasChannelsInPlace(const Convolution& convolution, const PlanWriter& writer) {
  const Product& product = convolution.product;
  const Runs channels(product, convolution.image().form, convolution.channels);
  return convolution.image().dtype == product.dtype && channels.step == 1 &&
         channels.length == product.count(convolution.channels) &&
         channels.length >= writer.lanes(product.dtype);
}

run::Image describeImage(const Convolution& convolution, bool inPlace, int64_t pixels, int64_t channels,
                         PlanWriter& writer) {
  Product product{convolution.product.dtype, convolution.product.extents, {}, convolution.images};
  Factor image{convolution.image().dtype, convolution.image().form, {}, convolution.channels};
  for (const Side& side : {convolution.down, convolution.across}) {
    product.depth.push_back(static_cast<int>(product.extents.size()));
    product.extents.push_back(side.end - side.begin);
    image.form.strides.push_back(side.step);
    image.form.offset += side.begin * side.step;
  }
  const int64_t stride = roundUp(channels, writer.lanes(product.dtype));
  return {describeMatrix(product, image, inPlace ? Packs::Nothing : Packs::Lines, writer),
          {convolution.down.begin, convolution.down.end},
          {convolution.across.begin, convolution.across.end},
          convolution.down.step,
          convolution.across.step,
          inPlace ? -1 : writer.scratch(pixels * stride * elementSize(product.dtype)),
          stride};
}

}  // namespace frit::cpu
