// What convolutions and pooling share: a window that slides along each spatial dimension.
#pragma once

#include "lower/values/operand.h"

namespace frit {

/// Windows of up to this many taps are written out, so that a kernel vectorises across its outputs.
constexpr int64_t kMaxUnrolledTaps = 49;

/// A window's movement along one dimension.
struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;  ///< Before the first element.
  int64_t dilation = 1;

  /// The distance from the first tap to just past the last.
  int64_t span() const { return (size - 1) * dilation + 1; }
  /// How many fit `extent` elements and their padding, `after` of it at the end. Less than 1 if none does.
  int64_t count(int64_t extent, int64_t after, bool roundsUp = false) const {
    const int64_t travel = extent + padding + after - span();
    if (!roundsUp) return floorDivide(travel, stride) + 1;
    // The last window must start before the padding at the end.
    const int64_t steps = ceilDivide(travel, stride);
    return steps * stride < extent + padding ? steps + 1 : steps;
  }
  /// Where a tap of an output's window falls in the input. It may lie in the padding.
  Index source(const Index& output, const Index& tap) const {
    return output * stride + tap * dilation - padding;
  }
};

/// An option with a value for each of `count` dimensions, or one for all. None may be less than `least`.
Shape perDimension(const Operand& option, size_t count, const char* role, int64_t least);
std::vector<Window> makeWindows(const Shape& sizes, const Operand& stride, const Operand& padding,
                                const Operand& dilation);

/// The reverse of sliding `windows` along the last dimensions of `shape`: each element is the sum, in
/// `dtype`, of `term` over the taps that fall on it. `term` takes the element's position with the window in
/// place of its last dimensions, and the tap. It must give 0 for a window outside `counts`, which is how
/// unused terms arrive.
StageRef sumOverWindows(const Shape& shape, const std::vector<Window>& windows, const Shape& counts,
                        DType dtype, const ReduceBody& term);

}  // namespace frit
