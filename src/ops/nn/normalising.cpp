// Softmax and the norms. Each is a few small stages, which fuse as a hand-written variant would.
#include <algorithm>
#include <limits>

#include "base/error.h"
#include "lower/values/movement.h"
#include "ops/common/statistics.h"
#include "ops/families.h"

namespace frit {
namespace {

/// The first operand, converted to the dtype that the third asks for.
StageRef softmaxSource(const Call& call) {
  return floatingTensor(call[2].isNone() ? call[0] : castElements(plainTensor(call[0]), call[2].dtype()));
}

StageRef softmaxOp(const Call& call, bool zeroMaskedRows) {
  const StageRef source = softmaxSource(call);
  const Reduction over(source.shape(), {call[1].integer()});
  return castElements(softmax(exponentials(source, over, zeroMaskedRows), over), source.dtype());
}

StageRef logSoftmax(const Call& call) {
  const StageRef source = softmaxSource(call);
  const Reduction over(source.shape(), {call[1].integer()});
  const Exponentials parts = exponentials(source, over, false);
  const StageRef logarithm = mapElements(parts.sum, [](const Expr& sum) { return apply(Op::Log, sum); });
  return compute(source.shape(), [&](const Indices& at) {
    // Adding the shift to the logarithm first would lose its digits when the shift is large.
    return cast(loadWide(source, at) - over.load(parts.shift, at) - over.load(logarithm, at), source.dtype());
  });
}

Lower withHalfToFloat(const char* op) {
  return [op](const Call& call) {
    return call.op(op, {call[0], call[1], call[2].boolean() ? scalarTypeCode(DType::Float32) : Operand()});
  };
}

/// Takes the optional weights and statistics of a norm. Beside a half input they may be float32, and then
/// so are the statistics that the op returns.
class NormParameters {
 public:
  NormParameters(DType input, Shape shape) : input_(input), statistics_(input), shape_(std::move(shape)) {}

  /// A null stage for None.
  StageRef take(const Operand& operand, const char* role) {
    if (operand.isNone()) return {};
    StageRef tensor = operand.tensor();
    requireShape(tensor, shape_, role);
    if (tensor.dtype() != input_ && tensor.dtype() != computeType(input_)) {
      fail("{} is {}, but the input is {}", role, name(tensor.dtype()), name(input_));
    }
    statistics_ = promoteTypes(statistics_, tensor.dtype());
    return tensor;
  }
  DType statisticsType() const { return statistics_; }

 private:
  DType input_;
  DType statistics_;
  Shape shape_;
};

/// Either stage may be null.
Expr scaleAndShift(const Expr& value, const StageRef& weight, const StageRef& bias, const Indices& at) {
  if (weight && bias) return apply(Op::Fma, value, loadWide(weight, at), loadWide(bias, at));
  if (weight) return value * loadWide(weight, at);
  return bias ? value + loadWide(bias, at) : value;
}

StageRef inverseDeviation(const StageRef& variance, const Operand& epsilon) {
  const DType wide = computeType(variance.dtype());
  return mapElements(variance, [&](const Expr& value) {
    return 1 / apply(Op::Sqrt, cast(value, wide) + epsilon.number().expr(wide));
  });
}

/// Unlike aten::mean, the norms report 0 as the mean of nothing.
StageRef reportedMean(const Moments& statistics, const Reduction& over) {
  if (over.count() > 0) return statistics.mean();
  return mapElements(statistics.pivot, [](const Expr& mean) { return constant(mean.dtype(), {}); });
}

Reduction normalizedDimensions(const StageRef& source, const Shape& normalized) {
  const int64_t first = source.rank() - std::ssize(normalized);
  if (normalized.empty() || first < 0 ||
      !std::equal(normalized.begin(), normalized.end(), source.shape().begin() + first)) {
    fail("normalized_shape {} is not the end of the input's shape {}", str(normalized), str(source.shape()));
  }
  return Reduction::trailing(source.shape(), first);
}

Operand::List layerNorm(const Call& call) {
  const StageRef source = floatingTensor(call[0]);
  const Reduction over = normalizedDimensions(source, call[1].integers());
  NormParameters parameters(source.dtype(), over.extents());
  const StageRef weight = parameters.take(call[2], "weight");
  const StageRef bias = parameters.take(call[3], "bias");
  const Moments row = moments(source, over);
  const StageRef scale = inverseDeviation(row.variance, call[4]);
  const StageRef result = compute(source.shape(), [&](const Indices& at) {
    const Expr normal = row.centred(source, over, at) * over.load(scale, at);
    return cast(scaleAndShift(normal, weight, bias, over.within(at)), source.dtype());
  });
  const DType statistics = parameters.statisticsType();
  return {result, over.result(reportedMean(row, over), statistics, true),
          over.result(scale, statistics, true)};
}

Operand::List rmsNorm(const Call& call) {
  const StageRef source = floatingTensor(call[0]);
  const DType wide = computeType(source.dtype());
  const Reduction over = normalizedDimensions(source, call[1].integers());
  const StageRef weight = NormParameters(source.dtype(), over.extents()).take(call[2], "weight");
  const StageRef meanSquare = over.mean(wide, [&](const Indices& at) {
    const Expr value = loadWide(source, at);
    return value * value;
  });
  const double machineEpsilon =
      wide == DType::Float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const StageRef scale = inverseDeviation(meanSquare, call[3].isNone() ? machineEpsilon : call[3]);
  const StageRef result = compute(source.shape(), [&](const Indices& at) {
    const Expr normal = loadWide(source, at) * over.load(scale, at);
    return cast(scaleAndShift(normal, weight, {}, over.within(at)), source.dtype());
  });
  return {result, over.result(scale, wide, true)};
}

StageRef channelTensor(const Operand& operand) {
  StageRef tensor = floatingTensor(operand);
  if (tensor.rank() < 2)
    fail("expected batch and channel dimensions, but the input is {}", str(tensor.shape()));
  return tensor;
}

/// A group of more channels fills most of its lanes itself.
constexpr int64_t kMaxNarrowGroup = 48;

/// Whether the tensor will lie with its channels last, as what it is computed from does.
bool hasChannelsLast(const Stage& stage, int depth = 0) {
  constexpr int kMaxDepth = 64;
  if (!stage.strides.empty()) return stage.strides[1] == 1;
  if (!stage.body || depth > kMaxDepth) return false;
  for (const Node* node : nodesOf(stage)) {
    const Stage* source = node->stage.get();
    if (source != nullptr && source->shape.size() == stage.shape.size() && source->shape[1] > 1 &&
        source->shape.back() > 1)
      return hasChannelsLast(*source, depth + 1);
  }
  return false;
}

/// For each image and channel, the moments of its group, from those of the channels. If these come last, they
/// fill the lanes, which a narrow group would not.
Moments momentsByChannel(const StageRef& source, const Reduction& over, int64_t members) {
  const Moments own = moments(source, over);
  const DType wide = own.pivot.dtype();
  // None is written out, however short: inlined, it would cut its readers' channels into groups again.
  const auto meanOverGroup = [&](const ReduceBody& body) {
    const ReduceBody ofMember = [&](const Indices& at, const Indices& member) {
      return body(at, {at[0], at[1] / members * members + member[0]});
    };
    return mapElements(reduce(over.kept(), {members}, Op::Add, wide, ofMember, 0), [&](const Expr& sum) {
      return sum / realParameter(static_cast<double>(members), wide);
    });
  };
  const StageRef pivot =
      meanOverGroup([&](const Indices& /*at*/, const Indices& member) { return own.pivot.load(member); });
  const ReduceBody offset = [&](const Indices& at, const Indices& member) {
    return own.pivot.load(member) - pivot.load(at) + own.residual.load(member);
  };
  const StageRef residual = meanOverGroup(offset);
  const StageRef variance = meanOverGroup([&](const Indices& at, const Indices& member) {
    const Expr apart = offset(at, member) - residual.load(at);
    return own.variance.load(member) + apart * apart;
  });
  return {pivot, residual, variance};
}

Operand::List groupNorm(const Call& call, const Operand& weights, const Operand& biases, int64_t groups,
                        const Operand& epsilon) {
  const StageRef source = channelTensor(call[0]);
  const int64_t channels = source.size(1);
  if (groups <= 0 || channels % groups != 0)
    fail("cannot split {} channels into {} groups", channels, groups);
  NormParameters parameters(source.dtype(), {channels});
  const StageRef weight = parameters.take(weights, "weight");
  const StageRef bias = parameters.take(biases, "bias");

  const int64_t members = channels / groups;
  const DType statistics = parameters.statisticsType();
  if (members > 1 && members <= kMaxNarrowGroup && source.numel() > source.size(0) * channels &&
      hasChannelsLast(*source)) {
    const Reduction over = Reduction::trailing(source.shape(), 2);
    const Moments group = momentsByChannel(source, over, members);
    const StageRef scale = inverseDeviation(group.variance, epsilon);
    const auto byGroup = [&](const StageRef& stage) {
      return castElements(compute({source.size(0), groups},
                                  [&](const Indices& at) {
                                    return stage.load({at[0], at[1] * members});
                                  }),
                          statistics);
    };
    const StageRef result = compute(source.shape(), [&](const Indices& at) {
      const Expr normal = group.centred(source, over, at) * over.load(scale, at);
      return cast(scaleAndShift(normal, weight, bias, {at[1]}), source.dtype());
    });
    return {result, byGroup(group.mean()), byGroup(scale)};
  }

  Shape shape = source.shape();
  shape[1] = members;
  shape.insert(shape.begin() + 1, groups);
  const StageRef grouped = call.op("aten::reshape", {source, shape}).tensor();
  const Reduction over = Reduction::trailing(shape, 2);
  const Moments group = moments(grouped, over);
  const StageRef scale = inverseDeviation(group.variance, epsilon);
  const StageRef result = compute(shape, [&](const Indices& at) {
    const Expr normal = group.centred(grouped, over, at) * over.load(scale, at);
    return cast(scaleAndShift(normal, weight, bias, {at[1] * shape[2] + at[2]}), source.dtype());
  });
  return {call.op("aten::reshape", {result, source.shape()}),
          castElements(reportedMean(group, over), statistics), castElements(scale, statistics)};
}

/// Moves a running statistic towards `observed * factor`. A null one stays null.
StageRef updateRunning(const StageRef& running, const StageRef& observed, double factor,
                       const Number& momentum) {
  if (!running) return {};
  const DType wide = observed.dtype();
  return compute(running.shape(), [&](const Indices& at) {
    const Expr rate = momentum.expr(wide);
    const Expr fresh = observed.load(at) * realParameter(factor, wide);
    return cast(rate * fresh + (1 - rate) * loadWide(running, at), running.dtype());
  });
}

/// Gives the result, the batch's mean and inverse deviation, and the new running mean and variance.
Operand::List batchNorm(const Call& call) {
  const StageRef source = channelTensor(call[0]);
  const Shape channels = {source.size(1)};
  NormParameters parameters(source.dtype(), channels);
  const StageRef weight = parameters.take(call[1], "weight");
  const StageRef bias = parameters.take(call[2], "bias");
  StageRef runningMean = parameters.take(call[3], "running_mean");
  StageRef runningVariance = parameters.take(call[4], "running_var");
  const DType statistics = parameters.statisticsType();
  const auto weighted = [&](const StageRef& inverse) {
    return compute(channels,
                   [&](const Indices& at) { return scaleAndShift(inverse.load(at), weight, {}, at); });
  };

  if (!call[5].boolean()) {
    if (!runningMean || !runningVariance) fail("running_mean and running_var are needed when not training");
    const StageRef scale = weighted(inverseDeviation(runningVariance, call[7]));
    const StageRef shift = compute(channels, [&](const Indices& at) {
      return scaleAndShift(-loadWide(runningMean, at), scale, bias, at);
    });
    const StageRef result = compute(source.shape(), [&](const Indices& at) {
      return cast(scaleAndShift(loadWide(source, at), scale, shift, {at[1]}), source.dtype());
    });
    const Expr zero = constant(statistics, {});
    return {result, filledWith({0}, zero), filledWith({0}, zero), runningMean, runningVariance};
  }

  const Reduction over(source.shape(), append(Shape{0}, countFrom(2, source.rank())));
  const Moments batch = moments(source, over);
  const StageRef mean = batch.mean();
  if (const auto count = static_cast<double>(over.count()); count > 0) {
    runningMean = updateRunning(runningMean, mean, 1, call[6].number());
    runningVariance = updateRunning(runningVariance, batch.variance, count / (count - 1), call[6].number());
  }
  const StageRef inverse = inverseDeviation(batch.variance, call[7]);
  const StageRef scale = weighted(inverse);
  const StageRef result = compute(source.shape(), [&](const Indices& at) {
    return cast(scaleAndShift(batch.centred(source, over, at), scale, bias, {at[1]}), source.dtype());
  });
  return {result, castElements(mean, statistics), castElements(inverse, statistics), runningMean,
          runningVariance};
}

Operand::List batchNormInPlace(const Call& call) {
  Operand::List results = batchNorm(call);
  for (const size_t running : {3, 4}) {
    if (call[5].boolean() && !call[running].isNone()) {
      call.op("aten::copy_", {call[running], results[running]});
    }
  }
  results.resize(3);
  return results;
}

void registerBatchNorms(Registrar& ops) {
  const auto add = [&](const char* op, const char* parameters, Lower lower) {
    ops.add(fmt::format("aten::{}(Tensor input, Tensor? weight, Tensor? bias, {})", op, parameters),
            OpClass::Normalising, std::move(lower));
  };
  const char* const full =
      "Tensor? running_mean, Tensor? running_var, bool training, float momentum, float eps";
  add("batch_norm", fmt::format("{}, bool cudnn_enabled", full).c_str(), [](const Call& call) {
    // This form alone takes an empty input of any rank.
    const StageRef input = call[0].tensor();
    return input.numel() == 0 ? copyOf(input) : batchNormInPlace(call)[0];
  });
  add("native_batch_norm", full, batchNormInPlace);
  add("_native_batch_norm_legit", full, batchNormInPlace);
  add("_native_batch_norm_legit_functional", full, batchNorm);
  add("_native_batch_norm_legit", "bool training, float momentum, float eps", [](const Call& call) {
    return call.op("aten::native_batch_norm", {call[0], call[1], call[2], {}, {}, call[3], call[4], call[5]});
  });
  add("_native_batch_norm_legit_no_training",
      "Tensor running_mean, Tensor running_var, float momentum, float eps", [](const Call& call) {
        return call.op("aten::native_batch_norm",
                       {call[0], call[1], call[2], call[3], call[4], false, call[5], call[6]});
      });
}

}  // namespace

void registerNormalising(Registrar& ops) {
  const auto add = ops.adder(OpClass::Normalising);
  add("aten::softmax(Tensor self, int dim, ScalarType? dtype=None)",
      [](const Call& call) { return softmaxOp(call, false); });
  add("aten::_safe_softmax(Tensor self, int dim, ScalarType? dtype=None)",
      [](const Call& call) { return softmaxOp(call, true); });
  add("aten::log_softmax(Tensor self, int dim, ScalarType? dtype=None)", logSoftmax);
  add("aten::_softmax(Tensor self, int dim, bool half_to_float)", withHalfToFloat("aten::softmax"));
  add("aten::_log_softmax(Tensor self, int dim, bool half_to_float)", withHalfToFloat("aten::log_softmax"));

  add("aten::layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
      "float eps=1e-05, bool cudnn_enable=True)",
      [](const Call& call) { return layerNorm(call)[0]; });
  add("aten::native_layer_norm(Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, float "
      "eps)",
      layerNorm);
  add("aten::rms_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None)",
      [](const Call& call) { return rmsNorm(call)[0]; });
  add("aten::_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, float? eps)", rmsNorm);
  add("aten::group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float "
      "eps=1e-05, "
      "bool cudnn_enabled=True)",
      [](const Call& call) { return groupNorm(call, call[2], call[3], call[1].integer(), call[4])[0]; });
  add("aten::native_group_norm(Tensor input, Tensor? weight, Tensor? bias, int N, int C, int HxW, int group, "
      "float eps)",
      [](const Call& call) { return groupNorm(call, call[1], call[2], call[6].integer(), call[7]); });
  registerBatchNorms(ops);
}

}  // namespace frit
