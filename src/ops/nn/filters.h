// How resizing weighs the inputs along one dimension. Positions are computed in floating point exactly where
// PyTorch does so.
#pragma once

#include "expr/stage.h"

namespace frit {

/// The last two are OpenCV's area mode: where no dimension grows, and where one does.
enum class Blend : uint8_t { Nearest, NearestExact, Linear, Cubic, Lanczos, Area, GrowingArea };

/// The resizing of one dimension.
struct Resizing {
  int64_t input;
  int64_t output;
  double step;  ///< Input positions for each output position.
  Blend blend;
  bool alignCorners = false;
  bool antialias = false;

  /// How many times each input is repeated, or 0 if the result is anything else.
  int64_t repeats() const;
};

/// Each output is a weighted sum of some inputs, its *taps*. Both tables are [taps, outputs].
struct Filter {
  StageRef positions;
  StageRef weights;  ///< Null if each output is a copy of one input.
  int64_t input;

  int64_t taps() const { return positions.size(0); }
  Index source(const Index& tap, const Index& output) const {
    return dataIndex(positions.load({tap, output}), input);
  }
};

/// The weights have the floating compute type `dtype`.
Filter makeFilter(const Resizing& axis, DType dtype);

/// The weight of an element at a distance of at most 2 in cubic convolution, and its derivative. `sharpness`
/// is that derivative at a distance of 1.
Expr cubicWeight(const Expr& distance, double sharpness);
Expr cubicSlope(const Expr& distance, double sharpness);
/// What PyTorch uses, except with antialiasing.
constexpr double kCubicSharpness = -0.75;

/// A whole number in a floating dtype, as an integer from `low` to `high`. NaN gives `low`.
Expr boundedPosition(const Expr& whole, int64_t low, int64_t high);

}  // namespace frit
