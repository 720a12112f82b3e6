// What else ONNX Runtime's optimiser joins into one node. Frit takes it apart, and fuses it anew.
#include "base/quote.h"
#include "ops/onnx_nodes/array.h"

namespace frit::onnx_nodes {
namespace {

/// An activation by its ONNX name. A parameter that is left out or None has its usual value.
Array activate(const Array& x, const std::string& name, const Operand& parameters) {
  const auto given = [&](size_t k, double otherwise) {
    const bool isGiven =
        parameters.isList() && k < parameters.list().size() && !parameters.list()[k].isNone();
    return isGiven ? parameters.list()[k].real() : otherwise;
  };
  if (name == "Relu") return x("relu");
  if (name == "Sigmoid") return x("sigmoid");
  if (name == "Tanh") return x("tanh");
  if (name == "Softplus") return x("softplus");
  if (name == "Softsign") return x / (x("abs") + 1);
  if (name == "HardSwish") return x("hardswish");
  if (name == "Affine") return x * given(0, 1) + given(1, 0);
  if (name == "Clip") return x("clamp", given(0, 0), given(1, 0));
  if (name == "Elu") return x("elu", given(0, 1));
  if (name == "HardSigmoid") return (x * given(0, 0.2) + given(1, 0.5))("clamp", 0, 1);
  if (name == "LeakyRelu") return x("leaky_relu", given(0, 0.01));
  if (name == "ScaledTanh") return (x * given(1, 1))("tanh") * given(0, 1);
  if (name == "ThresholdedRelu") return x("threshold", given(0, 1), 0);
  fail("the activation {} is not supported", inQuotes(name));
}

Array fusedMatMul(const Array& a, const Array& b, double alpha, bool transposeA, bool transposeB, bool batchA,
                  bool batchB) {
  const auto arranged = [](Array x, bool transposed, bool rowsFirst) {
    if (rowsFirst) x = x("movedim", 0, -2);
    return transposed && x.rank() > 1 ? x("mT") : x;
  };
  const Array product = arranged(a, transposeA, batchA)("matmul", arranged(b, transposeB, batchB));
  return alpha == 1 ? product : product * alpha;
}

Operand::List embedAndNormalize(const Array& tokens, const MaybeArray& segments, const Array& words,
                                const Array& places, const MaybeArray& kinds, const Array& scale,
                                const Array& bias, const MaybeArray& mask, const MaybeArray& positions,
                                double epsilon) {
  tokens.requireRank(2);
  Array sum = words("embedding", tokens) +
              (positions ? places("embedding", positions) : places("narrow", 0, 0, tokens.size(1)));
  if (segments && kinds) sum = sum + kinds("embedding", segments);
  const Array lengths = mask ? mask("eq", 1)("sum", Shape{1}) : tokens("new_zeros", tokens.size(0));
  return {sum("layer_norm", sum.size(-1), scale, bias, epsilon), lengths.to(DType::Int32), sum};
}

Array softmaxOfOpset(const Array& x, int64_t axis, int64_t opset) {
  constexpr int64_t kFirstOpsetOfOneAxis = 13;
  return (opset < kFirstOpsetOfOneAxis ? x("flatten", axis) : x)("softmax", x.axis(axis)).reshape(x.shape());
}

Array channelsFirst(const Array& x, bool areLast) { return areLast ? x("movedim", -1, 1) : x; }
Array channelsLast(const Array& x, bool wanted) { return wanted ? x("movedim", 1, -1) : x; }

}  // namespace

void defineFused(Registrar& registrar) {
  define(registrar, "Activate", activate);
  define(registrar, "ChannelsFirst", channelsFirst);
  define(registrar, "ChannelsLast", channelsLast);
  define(registrar, "EmbedLayerNormalization", embedAndNormalize);
  define(registrar, "FusedMatMul", fusedMatMul);
  define(registrar, "SoftmaxOfOpset", softmaxOfOpset);
}

}  // namespace frit::onnx_nodes
