#include "backend/cpu/convolution.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/loops/tuning.h"

namespace frit::cpu {

void followImage(Product& product) {
  auto& [filter, image] = product.factors;
  for (const int axis : product.depth) {
    if (image.form.strides[axis] >= 0) continue;
    const auto turn = [&](Form& form) {
      form.offset += (product.extents[axis] - 1) * form.strides[axis];
      form.strides[axis] = -form.strides[axis];
    };
    turn(filter.form);
    turn(image.form);
    std::ranges::for_each(image.guards, turn);
  }
  orderDepth(product.depth, image.form);
}

Side readSide(const Product& product, int axis, int tap, std::vector<Form>& guards) {
  const Form& image = product.factors[1].form;
  const int64_t step = std::max<int64_t>(std::gcd(strideAlong(image, axis), strideAlong(image, tap)), 1);
  Side side{.results = axis < 0 ? 1 : product.extents[axis],
            .taps = tap < 0 ? 1 : product.extents[tap],
            .stride = strideAlong(image, axis) / step,
            .dilation = strideAlong(image, tap) / step,
            .step = step};
  side.inside = side.pixelsOf({0, side.results});
  std::erase_if(guards, [&](const Form& guard) {
    // The guard must be `slope * pixel + offset < 0`.
    const int64_t first = strideAlong(guard, axis), second = strideAlong(guard, tap);
    const int64_t slope = std::gcd(first, second) * (first + second < 0 ? -1 : 1);
    if (slope == 0 || first != slope * side.stride || second != slope * side.dilation ||
        std::ranges::count(guard.strides, 0) + (first != 0) + (second != 0) != std::ssize(guard.strides)) {
      return false;
    }
    if (slope > 0) side.inside.end = std::min(side.inside.end, -floorDivide(guard.offset, slope));
    if (slope < 0) side.inside.begin = std::max(side.inside.begin, floorDivide(guard.offset, -slope) + 1);
    return true;
  });
  return side;
}

}  // namespace frit::cpu
