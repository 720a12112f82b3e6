// The transcendental functions against long double, in units in the last place.
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "prelude/builds.h"

namespace frit::test {
namespace {

constexpr int64_t kMathSamples = 1 << 14;
constexpr double kMostUlps = 4;

using Real = long double;

struct MathFunction {
  const char* name;
  Real (*exact)(Real x, Real y);
  /// Near a function's zeros, errors are measured in ULPs of this and not of the result.
  Real (*leastSize)(Real x) = [](Real) { return Real{0}; };
};

#define FRIT_UNARY(name)                             \
  {                                                  \
#name, [](Real x, Real) { return std::name(x); } \
  }
#define FRIT_BINARY(name)                                 \
  {                                                       \
#name, [](Real x, Real y) { return std::name(x, y); } \
  }

// clang-format off
const MathFunction kMathFunctions[] = {
    FRIT_UNARY(exp), FRIT_UNARY(exp2), FRIT_UNARY(expm1), FRIT_UNARY(log), FRIT_UNARY(log2), FRIT_UNARY(log10),
    FRIT_UNARY(log1p), FRIT_UNARY(sin), FRIT_UNARY(cos), FRIT_UNARY(tan), FRIT_UNARY(asin), FRIT_UNARY(acos),
    FRIT_UNARY(atan), FRIT_UNARY(sinh), FRIT_UNARY(cosh), FRIT_UNARY(tanh), FRIT_UNARY(asinh),
    FRIT_UNARY(acosh), FRIT_UNARY(atanh), FRIT_UNARY(erf), FRIT_UNARY(erfc),
    FRIT_BINARY(atan2), FRIT_BINARY(hypot),
    // glibc's powl gives -inf to the power -2^63 the wrong sign.
    {"pow", [](Real x, Real y) { return std::isinf(x) ? std::pow(double(x), double(y)) : std::pow(x, y); }},
    {"sigmoid", [](Real x, Real) { return 1 / (1 + std::exp(-x)); }},
    {"gelu", [](Real x, Real) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<Real>); },
     [](Real x) { return std::fmin(std::fabs(x), Real{8}); }},
    {"lgamma", [](Real x, Real) { return std::lgamma(x); }, [](Real x) { return Real(x < 0 ? 2 : 0); }},
};
// clang-format on

/// NaN, infinities and the sign of an exact zero must match.
template <class T>
Real ulpsOff(T result, Real exact, Real leastSize) {
  using Limits = std::numeric_limits<T>;
  const T rounded = static_cast<T>(exact);
  if (std::isnan(rounded) && std::isnan(result)) return 0;
  if (!std::isfinite(rounded) || !std::isfinite(result)) return result == rounded ? 0 : Limits::infinity();
  if (exact == 0 && result == 0 && std::signbit(result) != std::signbit(exact)) return Limits::infinity();
  const int exponent = std::ilogb(std::fmax(std::fmax(std::fabs(exact), leastSize), Real{Limits::min()}));
  return std::ldexp(std::fabs(result - exact), Limits::digits - 1 - exponent);
}

template <class T>
void checkMath(DType dtype) {
  const auto operands = sampleOperands(dtype, kMathSamples);
  const Column& a = operands.first;
  const Column& b = operands.second;
  for (const MathFunction& function : kMathFunctions) {
    const std::string name = fmt::format("{} {}", function.name, elementName(dtype));
    std::vector<Real> exact(kMathSamples);
    for (int64_t i = 0; i < kMathSamples; ++i) exact[i] = function.exact(a[i].real(), b[i].real());

    for (const ProbeBuild& build : probeBuilds()) {
      const Column whole = runProbe(build, name, Width::Whole, a, b, dtype);
      const Column half = runProbe(build, name, Width::Half, a, b, dtype);
      const Column single = runProbe(build, name, Width::Single, a, b, dtype);
      Real worst = 0;
      int64_t worstAt = 0;
      int64_t differences = 0;
      for (int64_t i = 0; i < kMathSamples; ++i) {
        const Scalar result = whole[i];
        const Real error = ulpsOff(static_cast<T>(result.real()), exact[i], function.leastSize(a[i].real()));
        if (error > worst) {
          worst = error;
          worstAt = i;
        }
        if (!sameValue(dtype, result, half[i]) || !sameValue(dtype, result, single[i])) ++differences;
      }
      INFO(name, ", ", build.name);
      CHECK_MESSAGE(worst <= kMostUlps, fmt::format("{} and {} give {}", a[worstAt].real(), b[worstAt].real(),
                                                    whole[worstAt].real()));
      CHECK_MESSAGE(differences == 0, "the result depends on the number of lanes");
    }
  }
}

TEST_CASE("float32 functions are within 4 ULP") { checkMath<float>(DType::Float32); }

TEST_CASE("float64 functions are within 4 ULP") { checkMath<double>(DType::Float64); }

}  // namespace
}  // namespace frit::test
