#include "onnx/patterns.h"

#include <cmath>

#include "base/error.h"
#include "graph/literal.h"
#include "onnx/formula.h"

namespace frit::onnx {
namespace {

/// A constant matches if it is the pattern's number to float32's precision.
constexpr double kConstantTolerance = 2e-7;

struct Pattern {
  Formula parts;
  Formula whole;
};

/// The parts are in the terms of the table's formulas, which are the same for every opset.
std::vector<Pattern> makePatterns() {
  std::vector<Pattern> patterns;
  const auto add = [&](const std::string& parts, const std::string& whole) {
    patterns.push_back({parseFormula(parts), parseFormula(whole)});
  };
  const auto meanOf = [](const std::string& value) { return "Reduce('mean', " + value + ", axes, 1, 0)"; };
  const auto deviationsOf = [&](const std::string& value) {
    return std::array{fmt::format("sqrt(add({}, @epsilon))", meanOf("Pow(" + value + ", 2)")),
                      fmt::format("sqrt(add({}, @epsilon))", meanOf("mul(" + value + ", " + value + ")"))};
  };
  for (const bool centred : {true, false}) {
    const std::string value = centred ? "sub(x, " + meanOf("x") + ")" : "x";
    const std::string whole = fmt::format("Normalize(x, axes, @epsilon, {:d}, None, None)", centred);
    for (const std::string& deviation : deviationsOf(value)) {
      add(fmt::format("Div({}, {})", value, deviation), whole);
      add(fmt::format("mul({}, Div(1, {}))", value, deviation), whole);
      add(fmt::format("mul({}, reciprocal({}))", value, deviation), whole);
    }
  }
  add("mul(Normalize(x, axes, epsilon, centred, None, None), &scale)",
      "Normalize(x, axes, epsilon, centred, &scale, None)");
  add("add(Normalize(x, axes, epsilon, centred, scale, None), &bias)",
      "Normalize(x, axes, epsilon, centred, scale, &bias)");

  for (const auto& [curve, approximate] : {
           std::pair{"erf(Div(x, 1.41421356))", "none"},
           {"erf(mul(x, 0.70710678))", "none"},
           {"tanh(mul(add(x, mul(Pow(x, 3), 0.044715)), 0.79788456))", "tanh"},
           {"tanh(mul(add(x, mul(mul(mul(x, x), x), 0.044715)), 0.79788456))", "tanh"},
       }) {
    const std::string whole = fmt::format("gelu(x, '{}')", approximate);
    add(fmt::format("mul(mul(x, add({}, 1)), 0.5)", curve), whole);
    add(fmt::format("mul(mul(x, 0.5), add({}, 1))", curve), whole);
    add(fmt::format("mul(x, mul(add({}, 1), 0.5))", curve), whole);
  }
  add("mul(x, sigmoid(x))", "silu(x)");
  add(fmt::format("sub({0}, Reduce('logsum', exp({0}), axes, 1, 0))", "sub(x, Reduce('max', x, axes, 1, 0))"),
      "LogSoftmax(x, axes)");
  add("log(Reduce('sum', x, axes, keep, none))", "Reduce('logsum', x, axes, keep, none)");

  // Products of quantized tensors multiply their integers.
  add("to(MatMulInteger(a, b, aZero, bZero), type)", "CastMatMulInteger(a, b, aZero, bZero, type)");
  const std::string reals =
      "Dequantize(a, aScale, aZero, aAxis, 0, None), Dequantize(b, bScale, bZero, bAxis, 0, None)";
  const std::string bytes = "a, aScale, aZero, aAxis, b, bScale, bZero, bAxis";
  add("Conv(" + reals + ", bias, window, groups)", "ConvDequantized(" + bytes + ", bias, window, groups)");
  const std::string options = ", c, alpha, beta, transposeA, transposeB)";
  add("Gemm(" + reals + options, "GemmDequantized(" + bytes + options);
  add("matmul(" + reals + ")", "MatMulDequantized(" + bytes + ")");

  // PyTorch's exporters scale both the query and the key, and may turn the NaNs of a hidden row into zeros.
  const std::string products = "matmul(mul(query, a), mul(key, b))";
  for (const bool masked : {true, false}) {
    const std::string scores = masked ? "add(" + products + ", mask)" : products;
    const std::string whole =
        fmt::format("ScaledAttention(query, a, key, b, value, {}, ", masked ? "mask" : "None");
    for (const std::string& weights :
         {"softmax(" + scores + ", -1)", "OverTrailing('aten::softmax', " + scores + ", -1)"}) {
      add(fmt::format("matmul({}, value)", weights), whole + "False)");
      add(fmt::format("matmul(where(isnan({0}), 0, {0}), value)", weights), whole + "True)");
    }
  }
  return patterns;
}

class Match {
 public:
  explicit Match(Writer& writer) : writer_(writer) {}

  bool fitsCall(const Formula& pattern, const std::string& op, const Values& operands) {
    if (pattern.name != op || pattern.parts.size() != operands.size()) return false;
    const size_t known = names_.size();
    bool inOrder = true;
    for (size_t k = 0; inOrder && k < operands.size(); ++k) inOrder = fits(pattern.parts[k], operands[k]);
    if (inOrder) return true;
    names_.resize(known);
    const bool commutes = op == "aten::add" || op == "aten::mul";
    if (commutes && fits(pattern.parts[0], operands[1]) && fits(pattern.parts[1], operands[0])) return true;
    names_.resize(known);
    return false;
  }

  ValueId write(const Formula& whole) {
    if (whole.kind == Formula::Kind::Constant) return writer_.constant(whole.constant);
    if (whole.kind == Formula::Kind::Name) {
      const ValueId value = named(whole.name).value();
      return whole.name[0] == '@' ? writer_.constant({writer_.definition(value).number.value()}) : value;
    }
    Values operands;
    for (const Formula& part : whole.parts) operands.push_back(write(part));
    return writer_.call(whole.name, std::move(operands));
  }

 private:
  std::optional<ValueId> named(std::string_view name) const {
    for (const auto& [other, value] : names_) {
      if (other == name) return value;
    }
    return std::nullopt;
  }

  static bool fitsConstant(const ir::Literal& wanted, const Writer::Definition& given) {
    if (given.literal) return ir::printLiteral(wanted, {}) == ir::printLiteral(*given.literal, {});
    if (!given.number) return false;
    if (const auto* integer = std::get_if<int64_t>(&wanted.value)) return *given.number == *integer;
    const auto* real = std::get_if<double>(&wanted.value);
    return real != nullptr && std::abs(*given.number / *real - 1) < kConstantTolerance;
  }

  bool fits(const Formula& pattern, ValueId value) {
    const Writer::Definition& given = writer_.definition(value);
    if (pattern.kind == Formula::Kind::Call) return fitsCall(pattern, given.op, given.operands);
    if (pattern.kind == Formula::Kind::Constant) return fitsConstant(pattern.constant, given);
    if (const std::optional<ValueId> earlier = named(pattern.name)) return writer_.holdSame(value, *earlier);
    if (pattern.name[0] == '@' && !given.number) return false;
    if (pattern.name[0] == '&' && given.source != Writer::Source::Constants) return false;
    names_.emplace_back(pattern.name, value);
    return true;
  }

  Writer& writer_;
  std::vector<std::pair<std::string_view, ValueId>> names_;
};

}  // namespace

ValueId callOrWhole(Writer& writer, const std::string& op, Values operands) {
  static const std::vector<Pattern> kPatterns = makePatterns();
  Match match(writer);
  for (const Pattern& pattern : kPatterns) {
    if (match.fitsCall(pattern.parts, op, operands)) return match.write(pattern.whole);
  }
  return writer.call(op, std::move(operands));
}

}  // namespace frit::onnx
