// Fourier transforms and their windows. A signal's last dimension is 1 if it is real, and 2 if it is complex.
#include <cmath>
#include <numbers>

#include "ops/onnx_nodes/array.h"

namespace frit::onnx_nodes {
namespace {

constexpr int64_t kDivideByLength = 2;  ///< The `normalization` of an inverse transform.

/// Its terms alternate in sign: a0 - a1 cos(x) + a2 cos(2x).
StageRef cosineWindow(int64_t size, const std::vector<double>& terms, bool periodic, DType dtype) {
  const double step = 2 * std::numbers::pi / static_cast<double>(periodic ? size : size - 1);
  return compute({size}, [&](const Indices& at) {
    const Expr angle = cast(indexValue(at[0]), DType::Float64) * realParameter(step, DType::Float64);
    Expr total = cast(0, DType::Float64);
    for (size_t k = 0; k < terms.size(); ++k)
      total = total + apply(Op::Cos, angle * k) * (k % 2 == 0 ? terms[k] : -terms[k]);
    return cast(total, dtype);
  });
}

/// Triangles between frequencies that are evenly spaced in mels, as columns over the bins of a transform.
StageRef melWeights(int64_t bands, int64_t length, double rate, double low, double high, DType dtype) {
  constexpr double kCorner = 700;  // in hertz: the scale is the logarithm of 1 + frequency / kCorner
  const auto number = [](double value) { return realParameter(value, DType::Float64); };
  const double first = std::log1p(low / kCorner);
  const double step = (std::log1p(high / kCorner) - first) / static_cast<double>(bands + 2);
  const auto binOf = [&](const Index& edge) {
    const Expr hertz =
        kCorner * apply(Op::Expm1, number(first) + number(step) * indexValue(edge, DType::Float64));
    return apply(Op::Floor, hertz * number(static_cast<double>(length + 1)) / number(rate));
  };
  return compute({length / 2 + 1, bands}, [&](const Indices& at) {
    const Expr bin = indexValue(at[0], DType::Float64);
    const Expr peak = binOf(at[1] + 1);
    const Expr foot = select(bin < peak, binOf(at[1]), binOf(at[1] + 2));
    const Expr height = select(equal(foot, peak), 0, maximum((bin - foot) / (peak - foot), 0));
    return cast(select(equal(bin, peak), 1, height), dtype);
  });
}

/// Cut or filled with zeros to `size` along `axis`.
Array fitTo(const Array& x, int64_t axis, int64_t size) {
  const Shape shape = withSize(x.shape(), axis, size);
  return shape == x.shape() ? x : x.make(shape, [&](const Indices& at) { return x.loadOr(at, 0); });
}

Array transform(const Array& signal, std::optional<int64_t> length, int64_t dim, bool inverse,
                bool oneSided) {
  signal.requireRank(2, kMaxRank);
  const int64_t axis = signal.axis(dim);
  const int64_t last = signal.rank() - 1;
  if (axis == last || signal.size(last) < 1 || signal.size(last) > 2)
    fail("cannot transform axis {} of a signal {}", dim, str(signal.shape()));
  // In float32 both parts of a weak bin often cancel to exactly 0. ONNX has no atan2, so models take the
  // phase as atan(imaginary / real), and would get NaN.
  const Array x = signal.to(DType::Float64);
  if (inverse && oneSided) {
    const int64_t size = length.value_or(2 * (x.size(axis) - 1));
    const Array half = fitTo(fitTo(x, last, 2), axis, size / 2 + 1);
    return half("frit::fft_c2r", Shape{axis}, kDivideByLength, size)("unsqueeze", -1).to(signal.dtype());
  }
  const int64_t size = length.value_or(x.size(axis));
  const Array fitted = fitTo(x, axis, size);
  if (x.size(last) == 1 && !inverse)
    return fitted("squeeze", -1)("frit::fft_r2c", Shape{axis}, 0, oneSided).to(signal.dtype());
  const Array whole =
      fitTo(fitted, last, 2)("frit::fft_c2c", Shape{axis}, inverse ? kDivideByLength : 0, !inverse);
  return (oneSided ? whole.slice(axis, 0, size / 2 + 1) : whole).to(signal.dtype());
}

Array transformFrames(Array signal, int64_t step, const MaybeArray& window, std::optional<int64_t> length,
                      bool oneSided) {
  if (signal.rank() == 2) signal = signal("unsqueeze", -1);
  signal.requireRank(3);
  const int64_t size = length.value_or(window ? window.numel() : signal.size(1));
  const Array frames = signal("unfold", 1, size, step)("mT");
  return transform(window ? frames * window.reshape({size, 1}) : frames, std::nullopt, 2, false, oneSided);
}

}  // namespace

void defineSignals(Registrar& registrar) {
  define(registrar, "CosineWindow", cosineWindow);
  define(registrar, "DFT", transform);
  define(registrar, "MelWeightMatrix", melWeights);
  define(registrar, "STFT", transformFrames);
}

}  // namespace frit::onnx_nodes
