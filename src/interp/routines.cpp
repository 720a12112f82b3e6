#include "interp/routines.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>

namespace frit {
namespace {

Scalar elementOf(const Tensor& tensor, int64_t offset) {
  return readElement(tensor.data(), tensor.dtype(), offset);
}

void orderKeys(const Tensor& keys, bool descending, const Tensor& result) {
  const auto isLess = [&](int64_t a, int64_t b) {
    const Scalar left = elementOf(keys, a);
    const Scalar right = elementOf(keys, b);
    if (!isFloating(keys.dtype())) return left.integer() < right.integer();
    return !std::isnan(left.real()) && !(left.real() >= right.real());
  };
  const int64_t count = result.sizes().back();
  Shape order(keys.sizes().back());
  for (int64_t row = 0; row < result.numel() / count; ++row) {
    const int64_t start = row * std::ssize(order);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      return descending ? isLess(start + b, start + a) : isLess(start + a, start + b);
    });
    std::copy_n(order.begin(), count, static_cast<int64_t*>(result.data()) + row * count);
  }
}

void compactMask(const Tensor& mask, const Shape& shape, const Tensor& result) {
  auto* next = static_cast<int64_t*>(result.data());
  const int64_t* end = next + result.numel();
  Shape position(shape.size());
  for (int64_t offset = 0; offset < mask.numel() && next != end; ++offset, advance(position, shape)) {
    if (elementOf(mask, offset).integer() != 0) next = std::ranges::copy(position, next).out;
  }
}

template <class T>
void suppressBoxes(const Tensor& boxes, double limit, const Tensor& result) {
  const auto* corners = static_cast<const T*>(boxes.data());
  const auto area = [](const T* box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const auto overlap = [&](const T* a, const T* b) {
    const T width = std::max<T>(0, std::min(a[2], b[2]) - std::max(a[0], b[0]));
    const T height = std::max<T>(0, std::min(a[3], b[3]) - std::max(a[1], b[1]));
    return width * height / (area(a) + area(b) - width * height);
  };
  auto* stays = static_cast<bool*>(result.data());
  for (int64_t box = 0; box < result.numel(); ++box) {
    stays[box] = true;
    for (int64_t better = 0; better < box && stays[box]; ++better)
      stays[box] = !(stays[better] && overlap(corners + 4 * better, corners + 4 * box) > limit);
  }
}

using Complex = std::complex<double>;

/// Splits the signal by the least factor of its length, and joins the transforms of the parts.
std::vector<Complex> spectrumOf(const std::vector<Complex>& signal, const Tensor& roots) {
  const int64_t length = std::ssize(signal);
  if (length == 1) return signal;
  int64_t parts = 2;
  while (length % parts != 0) ++parts;
  std::vector<Complex> spectrum(length);
  for (int64_t first = 0; first < parts; ++first) {
    std::vector<Complex> part;
    for (int64_t k = first; k < length; k += parts) part.push_back(signal[k]);
    part = spectrumOf(part, roots);
    for (int64_t k = 0; k < length; ++k) {
      const int64_t root = first * k % length * (roots.numel() / length);
      spectrum[k] +=
          part[k % part.size()] * Complex(elementOf(roots, root).real(), elementOf(roots, root + 1).real());
    }
  }
  return spectrum;
}

void transformRows(const Tensor& real, const Tensor* imaginary, const Tensor& roots, const Tensor& result) {
  const int64_t width = result.sizes()[1];
  for (int64_t row = 0; row < result.sizes()[0]; ++row) {
    std::vector<Complex> terms;
    for (int64_t k = row * real.sizes()[1]; std::ssize(terms) < real.sizes()[1]; ++k)
      terms.emplace_back(elementOf(real, k).real(),
                         imaginary != nullptr ? elementOf(*imaginary, k).real() : 0);
    terms = spectrumOf(terms, roots);
    for (int64_t k = 0; k < width; ++k) {
      const Scalar part = Scalar::ofReal(k % 2 == 0 ? terms[k / 2].real() : terms[k / 2].imag());
      writeElement(result.data(), result.dtype(), row * width + k,
                   convert(part, DType::Float64, result.dtype()));
    }
  }
}

void sumBags(const std::vector<Tensor>& operands, int64_t skipped, const Tensor& result) {
  const auto* rows = static_cast<const int64_t*>(operands[1].data());
  const auto* bounds = static_cast<const int64_t*>(operands[2].data());
  const Tensor& weights = operands[3];
  const int64_t width = result.sizes()[1];
  for (int64_t offset = 0; offset < result.numel(); ++offset) {
    double sum = 0;
    for (int64_t entry = bounds[offset / width]; entry < bounds[offset / width + 1]; ++entry) {
      if (rows[entry] == skipped) continue;
      sum += elementOf(operands[0], rows[entry] * width + offset % width).real() *
             elementOf(weights, weights.sizes().empty() ? 0 : entry).real();
    }
    writeElement(result.data(), result.dtype(), offset,
                 convert(Scalar::ofReal(sum), DType::Float64, result.dtype()));
  }
}

}  // namespace

void evaluateRoutine(const Stage& stage, const std::vector<Tensor>& operands, const Tensor& result) {
  switch (stage.routine) {
    case Routine::Order: return orderKeys(operands[0], stage.settings[0] != 0, result);
    case Routine::Compact: return compactMask(operands[0], stage.settings, result);
    case Routine::Suppress: {
      const auto suppress =
          operands[0].dtype() == DType::Float32 ? suppressBoxes<float> : suppressBoxes<double>;
      return suppress(operands[0], elementOf(operands[1], 0).real(), result);
    }
    case Routine::Fourier:
      return transformRows(operands[0], stage.settings[0] != 0 ? &operands[1] : nullptr, operands[2], result);
    case Routine::Bag: return sumBags(operands, stage.settings[0], result);
  }
}

}  // namespace frit
