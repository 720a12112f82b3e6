// Losses: a term for each sample, which is then kept, averaged or summed.
#include "base/error.h"
#include "lower/values/promotion.h"
#include "ops/common/statistics.h"
#include "ops/families.h"
#include "ops/shape/indexing.h"

namespace frit {
namespace {

/// The values of the `reduction` parameter.
enum class LossMode : uint8_t { None, Mean, Sum };

LossMode lossMode(const Operand& reduction) {
  const int64_t code = reduction.integer();
  if (code < 0 || code > 2) fail("reduction must be 0 (none), 1 (mean) or 2 (sum), not {}", code);
  return static_cast<LossMode>(code);
}

StageRef sumOfAll(const StageRef& terms) {
  return Reduction::trailing(terms.shape()).reduce(Op::Add, terms.dtype(), [&](const Indices& at) {
    return terms.load(at);
  });
}

/// `terms` has a compute type, and a mean divides their sum by `total`.
StageRef finishLoss(const StageRef& terms, LossMode mode, const Expr& total, DType dtype) {
  if (mode == LossMode::None) return castElements(terms, dtype);
  return mapElements(sumOfAll(terms), [&](const Expr& sum) {
    return cast(mode == LossMode::Mean ? sum / total : sum, dtype);
  });
}

Expr termCount(const StageRef& terms) {
  return realParameter(static_cast<double>(terms.numel()), terms.dtype());
}

StageRef meanSquaredError(const Call& call) {
  const DType dtype = resultType({call[0], call[1]});
  if (!isFloating(dtype)) fail("expected floating-point tensors, not {}", name(dtype));
  const DType wide = computeType(dtype);
  const StageRef input = call[0].tensor();
  const StageRef target = call[1].tensor();
  const StageRef terms = compute(broadcastShapes(input.shape(), target.shape()), [&](const Indices& at) {
    const Expr error = cast(input.loadBroadcast(at), wide) - cast(target.loadBroadcast(at), wide);
    return error * error;
  });
  return finishLoss(terms, lossMode(call[2]), termCount(terms), dtype);
}

int64_t classDimension(const StageRef& scores) {
  if (scores.rank() == 0) fail("the input needs a dimension of classes");
  return scores.rank() == 1 ? 0 : 1;
}

/// Log-probabilities of shape [classes] or [batch, classes, ...], and optional weights for the classes.
struct ClassScores {
  ClassScores(const Operand& input, const Operand& weights)
      : scores(floatingTensor(input)),
        wide(computeType(scores.dtype())),
        dim(classDimension(scores)),
        overClasses(scores.shape(), {dim}),
        weight(weights.isNone() ? StageRef() : floatingTensor(weights)) {
    if (weight && weight.shape() != overClasses.extents()) {
      fail("weight has shape {}, but there are {} classes", str(weight.shape()), classes());
    }
  }

  int64_t classes() const { return scores.size(dim); }
  Expr weightOf(const Index& label) const { return cast(weight ? weight.load({label}) : Expr(1), wide); }
  Expr loss(const Indices& at) const {
    return weight ? -loadWide(scores, at) * weightOf(at[dim]) : -loadWide(scores, at);
  }
  /// Mixes `target` with the share of `uniform` that label smoothing gives to each class.
  Expr smooth(const Expr& target, const Expr& uniform, double smoothing) const {
    return target * realParameter(1 - smoothing, wide) +
           uniform * realParameter(smoothing / static_cast<double>(classes()), wide);
  }

  StageRef scores;
  DType wide;
  int64_t dim;
  Reduction overClasses;
  StageRef weight;
};

/// For the operands (self, target, weight, reduction, ignore_index), gives the loss and the total weight.
/// Without smoothing it reads `input` only at the targets, so that it need not be stored.
Operand::List labelLoss(const Call& call, const ClassScores& input, double smoothing) {
  StageRef target = call[1].tensor();
  if (input.dim == 0 && target.shape() == Shape{1}) target = call.op("aten::squeeze", {target}).tensor();
  if (target.dtype() != DType::Int64 && target.dtype() != DType::UInt8) {
    fail("target must be int64 or uint8, not {}", name(target.dtype()));
  }
  if (target.shape() != input.overClasses.kept()) {
    fail("target of shape {} does not match input of shape {}", str(target.shape()),
         str(input.scores.shape()));
  }
  const auto unlessIgnored = [&](const std::function<Expr(const Indices&, const Index&)>& term) {
    return compute(target.shape(), [&](const Indices& at) {
      const Expr label = cast(target.load(at), DType::Int64);
      const Expr ignored = equal(label, call[4].number().expr(DType::Int64));
      const Index index = checkedIndex(select(ignored, 0, label), input.classes(), target.numel());
      return select(ignored, 0, term(at, index));
    });
  };
  const StageRef terms = unlessIgnored([&](const Indices& sample, const Index& label) {
    Indices at = sample;
    at.insert(at.begin() + input.dim, label);
    if (smoothing == 0) return input.loss(at);
    const StageRef uniform =
        input.overClasses.reduce(Op::Add, input.wide, [&](const Indices& each) { return input.loss(each); });
    return input.smooth(input.loss(at), uniform.load(sample), smoothing);
  });
  const Expr total = sumOfAll(unlessIgnored([&](const Indices&, const Index& label) {
                       return input.weightOf(label);
                     })).load({});
  const LossMode mode = lossMode(call[3]);
  const DType dtype = input.scores.dtype();
  // PyTorch leaves the total weight 0 where it keeps a batch's terms.
  const Expr reported = mode == LossMode::None && target.rank() > 0 ? Expr(0) : total;
  return {finishLoss(terms, mode, total, dtype), filledWith({}, cast(reported, dtype))};
}

Operand::List negativeLogLikelihood(const Call& call) { return labelLoss(call, {call[0], call[2]}, 0); }

StageRef probabilityLoss(const Call& call, const ClassScores& input, double smoothing) {
  const StageRef target = floatingTensor(call[1]);
  const StageRef terms = input.overClasses.reduce(Op::Add, input.wide, [&](const Indices& at) {
    const Expr probability = cast(target.load(at), input.wide);
    return input.loss(at) * (smoothing == 0 ? probability : input.smooth(probability, 1, smoothing));
  });
  return finishLoss(terms, lossMode(call[3]), termCount(terms),
                    promoteTypes(input.scores.dtype(), target.dtype()));
}

Operand crossEntropy(const Call& call) {
  const double smoothing = call[5].real();
  if (smoothing < 0 || smoothing > 1) fail("label_smoothing must be between 0 and 1, not {}", smoothing);
  const StageRef logits = call[0].tensor();
  const ClassScores input(call.op("aten::log_softmax", {logits, classDimension(logits)}), call[2]);
  if (call[1].tensor().shape() == logits.shape() && isFloating(call[1].tensor().dtype())) {
    return probabilityLoss(call, input, smoothing);
  }
  return labelLoss(call, input, smoothing)[0];
}

}  // namespace

void registerLosses(Registrar& ops) {
  const auto add = ops.adder(OpClass::Normalising);
  add("aten::mse_loss(Tensor self, Tensor target, int reduction=1)", meanSquaredError);
  add("aten::nll_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int "
      "ignore_index=-100)",
      [](const Call& call) { return negativeLogLikelihood(call)[0]; });
  ops.alias("aten::nll_loss_nd", "aten::nll_loss");
  ops.alias("aten::nll_loss2d", "aten::nll_loss");
  add("aten::nll_loss_forward(Tensor self, Tensor target, Tensor? weight, int reduction, int ignore_index)",
      negativeLogLikelihood);
  ops.alias("aten::nll_loss2d_forward", "aten::nll_loss_forward");
  add("aten::cross_entropy_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, "
      "int ignore_index=-100, float label_smoothing=0.0)",
      crossEntropy);
}

}  // namespace frit
