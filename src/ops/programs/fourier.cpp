// Fourier transforms. There is no complex dtype: the ops take and give pairs, along a last dimension of 2
// that their `dim` does not count.
#include <bit>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "lower/values/movement.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/programs/routines.h"
#include "ops/shape/views.h"

namespace frit {
namespace {

/// A prime factor p of the length costs p steps for each element. Above this, a convolution is cheaper.
constexpr int64_t kMaxRadix = 97;

struct Parts {
  StageRef real;
  StageRef imaginary;  ///< Null for a real signal.

  Parts swapped() const { return {imaginary, real}; }
  Parts mapped(const std::function<StageRef(const StageRef&)>& map) const {
    return {map(real), imaginary ? map(imaginary) : StageRef()};
  }
};

Parts partsOfPairs(const StageRef& pairs) { return {selectView(pairs, -1, 0), selectView(pairs, -1, 1)}; }

Parts complexOperand(const Operand& operand) {
  const StageRef pairs = floatingTensor(operand);
  if (pairs.rank() < 2 || pairs.size(-1) != 2)
    fail("expected pairs of real and imaginary parts, got shape {}", str(pairs.shape()));
  return partsOfPairs(pairs);
}

StageRef pairsOfParts(const Parts& parts) {
  return joinByLoads({unsqueezeView(parts.real, -1), unsqueezeView(parts.imaginary, -1)},
                     append(parts.real.shape(), {2}), parts.real.rank(), parts.real.dtype());
}

/// exp(-2 pi i turns(k) / period) for each k below `count`, rounded once to `dtype`.
Parts unitRoots(int64_t count, int64_t period, DType dtype, const std::function<Expr(const Expr&)>& turns) {
  const auto part = [&](Op function) {
    return compute({count}, [&](const Indices& at) {
      const Expr unit = realParameter(-2 * std::numbers::pi / static_cast<double>(period), DType::Float64);
      return cast(apply(function, cast(turns(indexValue(at[0])), DType::Float64) * unit), dtype);
    });
  };
  return {part(Op::Cos), part(Op::Sin)};
}

/// The first `width` columns of the product of each row of `rows` with `factors`. Missing terms are 0.
Parts multiplyRows(const Parts& rows, const Parts& factors, int64_t width) {
  const auto part = [&](const StageRef& first, Op combine, const StageRef& second) {
    return compute({rows.real.size(0), width}, [&](const Indices& at) {
      return apply(combine, rows.real.loadOr(at, 0) * first.loadOr({at[1]}, 0),
                   (rows.imaginary ? rows.imaginary.loadOr(at, 0) : 0) * second.loadOr({at[1]}, 0));
    });
  };
  return {part(factors.real, Op::Sub, factors.imaginary), part(factors.imaginary, Op::Add, factors.real)};
}

/// The first `count` terms of the transform of each row, for a length whose factors are small.
Parts transformDirectly(const Parts& rows, int64_t count) {
  const int64_t length = rows.real.size(1);
  const DType dtype = rows.real.dtype();
  const StageRef roots = pairsOfParts(unitRoots(length, length, dtype, [](const Expr& k) { return k; }));
  const StageRef terms =
      routine(Routine::Fourier, {rows.real, rows.imaginary ? rows.imaginary : rows.real, roots},
              {rows.imaginary ? 1 : 0}, {rows.real.size(0), 2 * count}, dtype);
  return partsOfPairs(reshapeView(terms, {terms.size(0), count, 2}));
}

/// Bluestein's method: since 2jk = j^2 + k^2 - (k - j)^2, a transform of any length is a convolution with a
/// chirp, which transforms of a power of two can compute.
Parts transformByConvolution(const Parts& rows, int64_t count) {
  const int64_t length = rows.real.size(1);
  const DType dtype = rows.real.dtype();
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
  const auto square = [&](const Expr& k) { return apply(Op::Rem, k * k, integerParameter(2 * length)); };
  const Parts chirp = unitRoots(length, 2 * length, dtype, square);
  const Parts filter = unitRoots(padded, 2 * length, dtype, [&](const Expr& k) {
                         return -square(minimum(k, integerParameter(padded) - k));
                       }).mapped([&](const StageRef& part) {
    return compute({1, padded},
                   [&](const Indices& at) { return part.load({at[1]}) / integerParameter(padded, dtype); });
  });
  const Parts response = transformDirectly(filter, padded).mapped(asVector);
  const Parts product =
      multiplyRows(transformDirectly(multiplyRows(rows, chirp, padded), padded), response, padded);
  return multiplyRows(transformDirectly(product.swapped(), count).swapped(), chirp, count);
}

/// The first `count` terms along `dim`. With both its operand and its result swapped, it is the inverse.
Parts transformAlong(const Call& call, const Parts& signal, int64_t dim, int64_t count) {
  requireRoutines(call);
  const int64_t length = signal.real.size(dim);
  if (length == 0) fail("cannot transform an empty dimension");
  Shape shape = signal.real.shape();
  std::swap(shape[dim], shape.back());
  shape.back() = count;
  const Parts rows = signal.mapped([&](const StageRef& part) {
    const Operand moved = call.op("aten::transpose", {part, dim, -1});
    const StageRef matrix = call.op("aten::reshape", {moved, Shape{part.numel() / length, length}}).tensor();
    return isHalf(part.dtype()) ? castElements(matrix, DType::Float32) : matrix;
  });
  int64_t rest = length;
  for (int64_t factor = 2; factor <= kMaxRadix; ++factor) {
    while (rest % factor == 0) rest /= factor;
  }
  return (rest == 1 ? transformDirectly(rows, count) : transformByConvolution(rows, count))
      .mapped([&](const StageRef& part) {
        return call.op("aten::transpose", {call.op("aten::reshape", {part, shape}), dim, -1}).tensor();
      });
}

/// The operands `dim` and `normalization`, for a signal of this shape.
struct Transform {
  Transform(const Call& call, const StageRef& signal)
      : dtype(signal.dtype()), normalization(call[2].integer()) {
    if (signal.rank() == 0) fail("cannot transform a tensor of rank 0");
    dims = distinctDims(call[1].integers(), signal.rank());
    if (dims.empty()) fail("dim must name a dimension");
    if (normalization < 0 || normalization > 2)
      fail("normalization must be 0, 1 or 2, not {}", normalization);
  }

  StageRef scaled(const StageRef& result, const Shape& signal) const {
    double count = 1;
    for (const int64_t dim : dims) count *= static_cast<double>(signal[dim]);
    const double scale = normalization == 1 ? 1 / std::sqrt(count) : 1 / count;
    return mapElements(result, [&](const Expr& value) {
      return cast(normalization == 0 ? value : value * realParameter(scale, value.dtype()), dtype);
    });
  }

  DType dtype;
  int64_t normalization;
  Shape dims;
};

Parts transformWhole(const Call& call, Parts parts, const Shape& dims) {
  for (const int64_t dim : dims) parts = transformAlong(call, parts, dim, parts.real.size(dim));
  return parts;
}

Operand realToComplex(const Call& call) {
  const StageRef self = floatingTensor(call[0]);
  const Transform transform(call, self);
  const int64_t last = transform.dims.back();
  const Parts half =
      transformAlong(call, {self, {}}, last, call[3].boolean() ? self.size(last) / 2 + 1 : self.size(last));
  return transform.scaled(pairsOfParts(transformWhole(call, half, dropLast(transform.dims, 1))),
                          self.shape());
}

Operand complexToComplex(const Call& call) {
  const Parts parts = complexOperand(call[0]);
  const Transform transform(call, parts.real);
  const Parts result = call[3].boolean() ? transformWhole(call, parts, transform.dims)
                                         : transformWhole(call, parts.swapped(), transform.dims).swapped();
  return transform.scaled(pairsOfParts(result), parts.real.shape());
}

Operand complexToReal(const Call& call) {
  const Parts given = complexOperand(call[0]);
  const Transform transform(call, given.real);
  const int64_t last = transform.dims.back();
  const int64_t length = call[3].integer();
  if (length < 1 || given.real.size(last) < length / 2 + 1)
    fail("{} terms cannot give a signal of length {}", given.real.size(last), length);
  const Parts half = transformWhole(call, given.swapped(), dropLast(transform.dims, 1)).swapped();
  const Shape shape = withSize(given.real.shape(), last, length);
  // The terms that are left out are the conjugates of those that are given.
  const auto mirrored = [&](const StageRef& part, int sign) {
    return compute(shape, [&](Indices at) {
      const Expr term = indexValue(at[last], positionType(length + 1));
      const Expr mirror = integerParameter(length, term.dtype()) - term;
      at[last] = dataIndex(minimum(term, mirror), part.size(last));
      return select(mirror < term, part.load(at) * sign, part.load(at));
    });
  };
  const Parts whole{mirrored(half.real, 1), mirrored(half.imaginary, -1)};
  return transform.scaled(transformAlong(call, whole.swapped(), last, length).imaginary, shape);
}

Operand shortTimeTransform(const Call& call) {
  const StageRef self = floatingTensor(call[0]);
  if (!call[7].isNone() && call[7].boolean())
    fail("complex results are not supported; pass return_complex=False");
  if (!call[8].isNone() && call[8].boolean()) fail("align_to_window is not supported");
  if (self.rank() != 1 && self.rank() != 2)
    fail("expected a signal of rank 1 or 2, got shape {}", str(self.shape()));
  const int64_t length = call[1].integer();
  const int64_t hop = call[2].isNone() ? length / 4 : call[2].integer();
  const int64_t width = call[3].isNone() ? length : call[3].integer();
  if (length > self.size(-1) || hop < 1 || width < 1 || width > length)
    fail("cannot cut {} samples into frames of {}, {} apart, with a window of {}", self.size(-1), length, hop,
         width);
  const StageRef window =
      call[4].isNone() ? filledWith({width}, cast(1, self.dtype())) : floatingTensor(call[4]);
  if (window.shape() != Shape{width})
    fail("the window must have shape [{}], not {}", width, str(window.shape()));
  const DType dtype = promoteTypes(self.dtype(), window.dtype());
  const Shape shape = append(dropLast(self.shape(), 1), {(self.size(-1) - length) / hop + 1, length});
  const StageRef frames = compute(shape, [&](const Indices& at) {
    const Expr sample = self.load(append(dropLast(at, 2), {at[at.size() - 2] * hop + at.back()}));
    return cast(sample, dtype) * cast(window.loadOr({at.back() - (length - width) / 2}, 0), dtype);
  });
  const Operand spectra = call.op(
      "frit::fft_r2c", {frames, -1, call[5].boolean() ? 1 : 0, call[6].isNone() || call[6].boolean()});
  return call.op("aten::transpose", {spectra, -2, -3});
}

}  // namespace

void registerFourier(Registrar& ops) {
  const auto add = ops.adder(OpClass::Reduction);
  add("frit::fft_r2c(Tensor self, int[] dim, int normalization, bool onesided)", realToComplex);
  add("frit::fft_c2c(Tensor self, int[] dim, int normalization, bool forward)", complexToComplex);
  add("frit::fft_c2r(Tensor self, int[] dim, int normalization, int last_dim_size)", complexToReal);
  add("aten::stft(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, "
      "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? align_to_window=None)",
      shortTimeTransform);
}

}  // namespace frit
