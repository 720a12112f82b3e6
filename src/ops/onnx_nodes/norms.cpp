// Norms and losses.
#include "ops/onnx_nodes/array.h"

namespace frit::onnx_nodes {
namespace {

/// A layer norm or an RMS norm of the dimensions from `axis` on, with the statistics that ATen's op gives.
/// The scale and the bias broadcast.
std::vector<Array> normalizeTrailing(const Array& x, int64_t axis, double epsilon, bool centred,
                                     const MaybeArray& scale, const MaybeArray& bias) {
  const Shape row(x.shape().begin() + x.axis(axis), x.shape().end());
  const auto fits = [&](const MaybeArray& factor) {
    return !factor || (factor.shape() == row && factor.dtype() == x.dtype());
  };
  const bool takesScale = fits(scale);
  const bool takesBias = takesScale && centred && fits(bias);
  const MaybeArray weight = takesScale ? scale : MaybeArray();
  std::vector<Array> results =
      centred ? x.several("native_layer_norm", row, weight, takesBias ? bias : MaybeArray(), epsilon)
              : x.several("_fused_rms_norm", row, weight, epsilon);
  if (!takesScale) results[0] = results[0].to(scale.dtype()) * scale;
  if (!takesBias) results[0] = addAny(results[0], bias);
  return results;
}

/// What the importer makes of a norm that was written out in parts, over any axes.
Array normalize(const Array& x, Shape axes, double epsilon, bool centred, const MaybeArray& scale,
                const MaybeArray& bias) {
  for (int64_t& axis : axes) axis = x.axis(axis);
  std::ranges::sort(axes);
  if (!axes.empty() && axes == countFrom(axes[0], x.rank()))
    return normalizeTrailing(x, axes[0], epsilon, centred, scale, bias)[0];
  const Array value = centred ? x - x("mean", axes, true) : x;
  const Array normal = value * ((value * value)("mean", axes, true) + epsilon)("rsqrt");
  return addAny(scale ? normal * scale : normal, bias);
}

Operand::List layerNormalization(const Array& x, const Array& scale, const MaybeArray& bias, int64_t axis,
                                 double epsilon, DType statistics) {
  const std::vector<Array> results = normalizeTrailing(x, axis, epsilon, true, scale, bias);
  return {results[0], results[1].to(statistics), results[2].to(statistics)};
}

Array rmsNormalization(const Array& x, const Array& scale, int64_t axis, double epsilon) {
  return normalizeTrailing(x, axis, epsilon, false, scale, {})[0];
}

/// ONNX Runtime's fused norms also give the sum that they took.
Operand::List skipNormalization(const Array& sum, const Array& scale, const MaybeArray& bias, double epsilon,
                                bool centred) {
  const std::vector<Array> results = normalizeTrailing(sum, -1, epsilon, centred, scale, bias);
  const Array inverse = results.back().to(DType::Float32);
  return {results[0], centred ? results[1].to(DType::Float32) : inverse("zeros_like"), inverse, sum};
}

Operand::List batchNormalization(const Array& x, const Array& scale, const Array& bias, const Array& mean,
                                 const Array& variance, double epsilon, double momentum, bool training) {
  const Array input = x.rank() == 1 ? x("unsqueeze", 1) : x;
  const DType wide = computeType(x.dtype());
  const auto normalized = [&](const Array& centre, const Array& spread) {
    return input("batch_norm", scale.to(wide), bias.to(wide), centre.to(wide), spread.to(wide), false, 0.0,
                 epsilon, false)
        .reshape(x.shape());
  };
  if (!training) return {normalized(mean, variance)};
  const std::vector<Array> batch =
      input.widened().several("var_mean", append(Shape{0}, countFrom(2, x.rank())), false);
  const auto blended = [&](const Array& old, const Array& now) {
    return old * momentum + now.to(old.dtype()) * (1 - momentum);
  };
  return {normalized(batch[1], batch[0]), blended(mean, batch[1]), blended(variance, batch[0])};
}

/// Opset 18 has a scale and a bias for each group, and later ones for each channel.
Array groupNormalization(const Array& x, const Array& scale, const Array& bias, int64_t groups,
                         double epsilon) {
  x.requireRank(2, kMaxRank);
  const auto perChannel = [&](const Array& factor) {
    if (factor.numel() == x.size(1) || groups <= 0) return factor;
    return factor.reshape({groups, 1})("expand", Shape{groups, x.size(1) / groups})("flatten");
  };
  return x("group_norm", groups, perChannel(scale), perChannel(bias), epsilon);
}

Array lpNormalization(const Array& x, int64_t axis, int64_t order) {
  const Array norm = x.widened()("linalg_vector_norm", order, Shape{axis}, true);
  return norm("eq", 0)("where", 0, x.widened() / norm).to(x.dtype());
}

Array localResponseNormalization(const Array& x, int64_t size, double alpha, double beta, double bias) {
  x.requireRank(2, kMaxRank);
  if (size < 1) fail("the size must be positive, not {}", size);
  const DType wide = computeType(x.dtype());
  const int64_t taps = std::min(size, 2 * x.size(1) + 1);  // more would reach no more channels
  const Array squares = x.with(reduce(x.shape(), {taps}, Op::Add, wide, [&](Indices at, const Indices& tap) {
    at[1] = at[1] + tap[0] - (taps - 1) / 2;
    const Expr value = cast(x.loadOr(std::move(at), 0), wide);
    return value * value;
  }));
  return (x.widened() / (squares * (alpha / static_cast<double>(size)) + bias)("pow", beta)).to(x.dtype());
}

Array meanVarianceNormalization(const Array& x, const Shape& axes, double epsilon) {
  const std::vector<Array> moments = x.widened().several("std_mean", axes, false, true);
  return ((x.widened() - moments[1]) / (moments[0] + epsilon)).to(x.dtype());
}

Array loss(const Array& logarithms, const Array& target, const MaybeArray& weight,
           const std::string& reduction, const Operand& ignored) {
  const auto kind = static_cast<int64_t>(choose("reduction", reduction, {"none", "mean", "sum"}));
  return logarithms("nll_loss_nd", target.to(DType::Int64), weight, kind,
                    ignored.isNone() ? Operand(INT64_MIN) : ignored);
}

}  // namespace

void defineNorms(Registrar& registrar) {
  define(registrar, "BatchNormalization", batchNormalization);
  define(registrar, "GroupNormalization", groupNormalization);
  define(registrar, "LayerNormalization", layerNormalization);
  define(registrar, "Loss", loss);
  define(registrar, "LpNormalization", lpNormalization);
  define(registrar, "LRN", localResponseNormalization);
  define(registrar, "MeanVarianceNormalization", meanVarianceNormalization);
  define(registrar, "Normalize", normalize);
  define(registrar, "RMSNormalization", rmsNormalization);
  define(registrar, "SkipNormalization", skipNormalization);
}

}  // namespace frit::onnx_nodes
