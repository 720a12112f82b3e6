#include "ops/nn/filters.h"

#include <cmath>
#include <numbers>

#include "ops/common/composing.h"
#include "ops/common/elementwise.h"

namespace frit {
namespace {

/// Antialiasing follows Pillow, whose cubic is softer.
constexpr double kAntialiasedSharpness = -0.5;

/// How far a blend reaches to each side, before antialiasing stretches it.
int reachOf(Blend blend) { return blend == Blend::Linear ? 1 : blend == Blend::Cubic ? 2 : 3; }

Expr counterValue(const Index& index, int64_t extent, DType dtype) {
  return cast(indexValue(index, positionType(extent)), dtype);
}

Filter nearestFilter(const Resizing& axis) {
  const StageRef positions = compute({1, axis.output}, [&](const Indices& at) {
    const Expr output = counterValue(at[1], axis.output, DType::Float32);
    const Expr centre = axis.blend == Blend::NearestExact ? output + 0.5 : output;
    return boundedPosition(apply(Op::Floor, centre * realParameter(axis.step, DType::Float32)), 0,
                           axis.input - 1);
  });
  return {positions, {}, axis.input};
}

/// The taps round each output's centre. Those past an edge read the edge.
Filter interpolatingFilter(const Resizing& axis, DType dtype) {
  const int reach = reachOf(axis.blend);
  const Expr step = realParameter(axis.step, dtype);
  const auto centreOf = [&](const Index& at) {
    const Expr output = counterValue(at, axis.output, dtype);
    if (axis.alignCorners) return output * step;
    const Expr centre = apply(Op::Fma, step, output + 0.5, -0.5);
    return axis.blend == Blend::Linear ? atLeast(centre, 0) : centre;
  };
  const auto before = [&](const Expr& centre) {
    return atMost(apply(Op::Floor, centre), realParameter(static_cast<double>(axis.input - 1), dtype));
  };
  const auto offsetOf = [&](const Index& tap) {
    return cast(indexValue(tap - (reach - 1), DType::Int32), dtype);
  };
  const Shape table = {int64_t{2} * reach, axis.output};
  const StageRef positions = compute(table, [&](const Indices& at) {
    return boundedPosition(before(centreOf(at[1])) + offsetOf(at[0]), 0, axis.input - 1);
  });
  const StageRef weights = compute(table, [&](const Indices& at) {
    const Expr centre = centreOf(at[1]);
    const Expr share = atMost(centre - before(centre), 1);
    if (axis.blend == Blend::Linear) return select(offsetOf(at[0]) > 0, share, 1 - share);
    return cubicWeight(abs(offsetOf(at[0]) - share), kCubicSharpness);
  });
  return {positions, weights, axis.input};
}

Expr antialiasedWeight(Blend blend, const Expr& distance) {
  if (blend == Blend::Linear) return 1 - distance;
  if (blend == Blend::Cubic) return cubicWeight(distance, kAntialiasedSharpness);
  const auto sinc = [](const Expr& x) {
    const Expr angle = x * std::numbers::pi;
    return select(equal(x, 0), 1, apply(Op::Sin, angle) / angle);
  };
  return sinc(distance) * sinc(distance / reachOf(blend));
}

/// The blend stretched to cover a step. Taps past an edge are dropped, and the rest scaled to add up to 1.
Filter antialiasedFilter(const Resizing& axis, DType dtype) {
  const double stretch = std::max(convert(Scalar::ofReal(axis.step), DType::Float64, dtype).real(), 1.0);
  const double support = stretch * reachOf(axis.blend);
  const auto taps =
      static_cast<int64_t>(std::min(2 * std::ceil(support) + 1, static_cast<double>(axis.input)));
  const auto centreOf = [&](const Index& at) {
    return realParameter(axis.step, dtype) * (counterValue(at, axis.output, dtype) + 0.5);
  };
  const auto edge = [&](double distance) {
    return compute({axis.output}, [&](const Indices& at) {
      return boundedPosition(apply(Op::Floor, centreOf(at[0]) + realParameter(distance, dtype) + 0.5), 0,
                             axis.input);
    });
  };
  const StageRef starts = edge(-support);
  const StageRef ends = edge(support);
  const auto unbounded = [&](const Indices& at) {
    return starts.load({at[1]}) + indexValue(at[0], starts.dtype());
  };

  const Shape table = {taps, axis.output};
  const StageRef positions = compute(
      table, [&](const Indices& at) { return maximum(minimum(unbounded(at), ends.load({at[1]}) - 1), 0); });
  const StageRef raw = compute(table, [&](const Indices& at) {
    const Expr position = unbounded(at);
    const Expr distance =
        abs((cast(position, dtype) - centreOf(at[1]) + 0.5) * realParameter(1 / stretch, dtype));
    const Expr counts = (position < ends.load({at[1]})) & (distance < reachOf(axis.blend));
    return select(counts, antialiasedWeight(axis.blend, distance), 0);
  });
  const StageRef totals =
      reduce({axis.output}, {taps}, Op::Add, dtype, [&](const Indices& at, const Indices& tap) {
        return raw.load({tap[0], at[0]});
      });
  const StageRef weights = compute(table, [&](const Indices& at) {
    const Expr total = totals.load({at[1]});
    return raw.load(at) / select(equal(total, 0), 1, total);
  });
  return {positions, weights, axis.input};
}

/// Each input weighs as much as it covers of the output. An output that is part of a growing image blends
/// only two. OpenCV finds positions in float64, and keeps the weights in float32.
Filter areaFilter(const Resizing& axis, DType dtype) {
  constexpr double kLeastOverlap = 1e-3;
  const bool grows = axis.blend == Blend::GrowingArea;
  const auto extent = static_cast<double>(axis.input);
  const Expr step = realParameter(axis.step, DType::Float64);
  const auto outputOf = [&](const Indices& at) { return counterValue(at[1], axis.output, DType::Float64); };
  const auto elementOf = [&](const Indices& at) {
    return apply(Op::Floor, outputOf(at) * step) + counterValue(at[0], axis.input + 1, DType::Float64);
  };
  const Shape table = {grows ? 2 : static_cast<int64_t>(std::min(std::ceil(axis.step) + 1, extent)),
                       axis.output};
  const StageRef positions =
      compute(table, [&](const Indices& at) { return boundedPosition(elementOf(at), 0, axis.input - 1); });
  const StageRef weights = compute(table, [&](const Indices& at) {
    const Expr start = outputOf(at) * step;
    if (grows) {
      const Expr past = atLeast(outputOf(at) + 1 - (apply(Op::Floor, start) + 1) * (1 / step), 0);
      const Expr share = cast(past - apply(Op::Floor, past), DType::Float32);
      return cast(select(indexValue(at[0]) > 0, share, 1 - share), dtype);
    }
    const Expr end = atMost(start + step, realParameter(extent, DType::Float64));
    const Expr overlap = atMost(elementOf(at) + 1, end) - atLeast(elementOf(at), start);
    return cast(cast(select(overlap > kLeastOverlap, overlap / (end - start), 0), DType::Float32), dtype);
  });
  return {positions, weights, axis.input};
}

}  // namespace

int64_t Resizing::repeats() const {
  if (blend > Blend::NearestExact) {
    // The others still apply a scale that was too near 1 to change the size.
    return input == output && (blend == Blend::Linear || antialias || step == 1) ? 1 : 0;
  }
  if (output % input != 0) return 0;
  const int64_t factor = output / input;
  const double inverse = 1 / static_cast<double>(factor);
  const auto narrow = static_cast<float>(step);
  if (blend == Blend::NearestExact) return narrow == static_cast<float>(inverse) ? factor : 0;
  // A float32 step just under 1 / factor would send some multiples of the factor one position back.
  return factor <= 2 || (narrow == static_cast<float>(inverse) && narrow >= inverse) ? factor : 0;
}

Filter makeFilter(const Resizing& axis, DType dtype) {
  if (axis.blend <= Blend::NearestExact) return nearestFilter(axis);
  if (axis.blend >= Blend::Area) return areaFilter(axis, dtype);
  return axis.antialias ? antialiasedFilter(axis, dtype) : interpolatingFilter(axis, dtype);
}

Expr cubicWeight(const Expr& distance, double sharpness) {
  const Expr& x = distance;
  const double a = sharpness;
  return select(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a);
}

Expr cubicSlope(const Expr& distance, double sharpness) {
  const Expr& x = distance;
  const double a = sharpness;
  return select(x <= 1, (3 * (a + 2) * x - 2 * (a + 3)) * x, (3 * a * x - 10 * a) * x + 8 * a);
}

Expr boundedPosition(const Expr& whole, int64_t low, int64_t high) {
  const Expr least = realParameter(static_cast<double>(low), whole.dtype());
  const Expr bounded =
      atMost(select(whole > least, whole, least), realParameter(static_cast<double>(high), whole.dtype()));
  // Past this, a float32 bound may have been rounded up.
  constexpr int64_t kMaxExactBound = 1 << 24;
  if (high <= kMaxExactBound) return cast(bounded, DType::Int32);
  return minimum(cast(bounded, DType::Int64), integerParameter(high));
}

}  // namespace frit
