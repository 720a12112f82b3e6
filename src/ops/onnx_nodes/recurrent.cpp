// Recurrences. RNN, GRU and LSTM are three ops: what comes before the importer's loop over steps, one step,
// and what comes after. `side` is the direction's position in the weights.
#include <cmath>

#include "base/quote.h"
#include "ops/onnx_nodes/array.h"

namespace frit::onnx_nodes {
namespace {

Array sideOf(const MaybeArray& both, int64_t side) { return both ? both("select", 0, side) : Array(); }

/// In the order of the steps: the inputs' share of the gates, and whether each of the batch is still within
/// its length (or None). Then the first hidden state and cell.
Operand::List recurrentStart(Array x, const Array& weights, const Array& recurrence, const MaybeArray& bias,
                             const MaybeArray& lengths, const MaybeArray& hidden, const MaybeArray& cell,
                             int64_t side, bool backward, bool batchFirst) {
  for (const Array& operand : {x, weights, recurrence}) operand.requireRank(3);
  if (batchFirst) x = x("transpose", 0, 1);
  if (backward) x = x("flip", 0);
  const Array shares =
      x("linear", sideOf(weights, side), bias ? sideOf(bias, side).slice(0, 0, weights.size(1)) : Array());
  Array active;
  if (lengths) {
    const Array each = lengths.reshape({x.size(1)}).to(DType::Int64);
    active = x.make({x.size(0), x.size(1), 1}, [&](const Indices& at) {
      return indexValue(backward ? x.size(0) - 1 - at[0] : at[0]) < each.load({at[1]});
    });
  }
  const auto first = [&](const MaybeArray& state) {
    const Shape shape{x.size(1), recurrence.size(2)};
    return state ? state("select", batchFirst ? 1 : 0, side).reshape(shape) : x("new_zeros", shape);
  };
  return {shares, active, first(hidden), first(cell)};
}

/// The activations of one direction. Those that have parameters take them in turn from two lists.
class Activations {
 public:
  Activations(const Operand& names, const std::vector<const char*>& usual, int64_t side,
              const std::vector<double>& alphas, const std::vector<double>& betas) {
    auto alpha = alphas.begin();
    auto beta = betas.begin();
    const auto take = [](auto& next, const std::vector<double>& all) {
      return next == all.end() ? Operand() : Operand(*next++);
    };
    for (const Operand& name : names.isNone() ? Operand::List(usual.begin(), usual.end()) : names.list()) {
      const std::string& text = name.string();
      Operand::List parameters;
      const bool takesBoth = text == "Affine" || text == "HardSigmoid" || text == "ScaledTanh";
      if (takesBoth || text == "Elu" || text == "LeakyRelu" || text == "ThresholdedRelu")
        parameters.push_back(take(alpha, alphas));
      if (takesBoth) parameters.push_back(take(beta, betas));
      chosen_.emplace_back(text, parameters);
    }
    first_ = names.isNone() ? 0 : side * usual.size();
    if (chosen_.size() < first_ + usual.size())
      fail("it needs {} activations for each direction", usual.size());
  }

  Array operator()(size_t which, const Array& x) const {
    const auto& [name, parameters] = chosen_[first_ + which];
    return x("onnx::Activate", name, parameters);
  }

 private:
  std::vector<std::pair<std::string, Operand>> chosen_;
  size_t first_;
};

/// The next hidden state, the next cell if it has one, and the step's output.
Operand::List recurrentStep(const std::string& kind, const Array& shares, const MaybeArray& active,
                            const Operand& step, const Array& hidden, const Array& cell,
                            const Array& recurrence, const MaybeArray& bias, const MaybeArray& peepholes,
                            int64_t side, const Operand& names, const std::vector<double>& alphas,
                            const std::vector<double>& betas, std::optional<double> limit, bool coupled,
                            bool resetsAfter) {
  using Names = std::vector<const char*>;
  const Activations activate(names,
                             kind == "LSTM"  ? Names{"Sigmoid", "Tanh", "Tanh"}
                             : kind == "GRU" ? Names{"Sigmoid", "Tanh"}
                                             : Names{"Tanh"},
                             side, alphas, betas);
  const int64_t width = hidden.size(hidden.axis(1));
  const auto gate = [&](const Array& all, int64_t k) { return all.slice(-1, k * width, (k + 1) * width); };
  const auto clipped = [&](const Array& x) { return limit ? x("clamp", -*limit, *limit) : x; };
  const auto recurrent = [&](const Array& state, int64_t first, int64_t end) {
    const int64_t gates = recurrence.size(recurrence.axis(1));
    return state("linear", sideOf(recurrence, side).slice(0, first * width, end * width),
                 bias ? sideOf(bias, side).slice(0, gates + first * width, gates + end * width) : Array());
  };
  const Array share = shares("select", 0, step);
  std::vector<Array> next;
  if (kind == "LSTM") {  // the gates are input, output, forget and candidate
    const Array sums = share + recurrent(hidden, 0, 4);
    const auto opening = [&](int64_t k, const Array& seen) {
      return activate(
          0, clipped(peepholes ? gate(sums, k) + gate(sideOf(peepholes, side), k) * seen : gate(sums, k)));
    };
    const Array input = opening(0, cell);
    const Array kept =
        (coupled ? input("rsub", 1) : opening(2, cell)) * cell + input * activate(1, clipped(gate(sums, 3)));
    next = {opening(1, kept) * activate(2, kept), kept};
  } else if (kind == "GRU") {  // update, reset and candidate
    const Array sums = recurrent(hidden, 0, resetsAfter ? 3 : 2);
    const auto opening = [&](int64_t k) { return activate(0, clipped(gate(share, k) + gate(sums, k))); };
    const Array remembered = resetsAfter ? opening(1) * gate(sums, 2) : recurrent(opening(1) * hidden, 2, 3);
    const Array update = opening(0);
    next = {update("rsub", 1) * activate(1, clipped(gate(share, 2) + remembered)) + update * hidden};
  } else {
    next = {activate(0, clipped(share + recurrent(hidden, 0, 1)))};
  }
  const auto whileActive = [&](const Array& value, const Operand& otherwise) {
    return active ? active("select", 0, step)("where", value, otherwise) : value;
  };
  Operand::List results{whileActive(next[0], hidden)};
  if (next.size() > 1) results.emplace_back(whileActive(next[1], cell));
  results.emplace_back(whileActive(next[0], 0));
  return results;
}

/// Each of `sides` is a loop's last states, its stacked outputs, and whether it ran backward.
Operand::List recurrentEnd(const Call& call, const Operand& sides, const MaybeArray& lengths,
                           bool batchFirst) {
  std::vector<Operand::List> gathered;
  for (const Operand& side : sides.list()) {
    const Operand::List& results = side.list();
    if (results.size() < 3) fail("expected the results of a direction");
    gathered.resize(results.size() - 1);
    const auto outputs = readAs<Array>(call, results.end()[-2]);
    gathered[0].emplace_back(results.back().boolean() ? outputs("flip", 0) : outputs);
    for (size_t k = 1; k < gathered.size(); ++k) {
      // ONNX Runtime gives zeros for a sequence of no steps.
      const auto state = readAs<Array>(call, results[k - 1]);
      gathered[k].emplace_back(lengths ? lengths("unsqueeze", 1)("gt", 0)("where", state, 0) : state);
    }
  }
  Operand::List joined;
  for (const Operand::List& parts : gathered) {
    const int64_t axis = joined.empty() ? 1 : 0;
    const Array stacked(call, call.op("aten::stack", {parts, axis}).tensor());
    joined.emplace_back(batchFirst ? stacked("movedim", axis + 1, 0) : stacked);
  }
  return joined;
}

/// An attention whose memory is one matrix for each head. `decay` and `rate` are there if its rule has them.
Operand::List linearAttention(const Array& query, const Array& key, const Array& value,
                              const MaybeArray& past, const MaybeArray& decay, const MaybeArray& rate,
                              const std::string& rule, int64_t queryHeads, int64_t keyHeads,
                              int64_t valueHeads, double scale, int64_t results) {
  const bool decays = static_cast<bool>(decay);
  const bool corrects = static_cast<bool>(rate);
  if (choose("update_rule", rule, {"linear", "gated", "delta", "gated_delta"}) !=
      (decays ? 1U : 0U) + (corrects ? 2U : 0U)) {
    fail("decay and beta do not suit the update_rule {}", inQuotes(rule));
  }
  const int64_t heads = valueHeads > 0 ? valueHeads : keyHeads;
  // As [steps, batch, heads, rows, features]: several heads of `x` may read one state, or several states one
  // head.
  const auto byHead = [&](const Array& x, int64_t own) {
    x.requireRank(3);
    if (own < 1 || heads < 1) fail("the numbers of heads must be positive");
    const Array split = x.to(DType::Float32)("transpose", 0, 1)("unflatten", 2, Shape{own, x.size(2) / own});
    return (own < heads ? split("repeat_interleave", heads / own, 2) : split)(
        "unflatten", 2, Shape{heads, std::max<int64_t>(own / heads, 1)});
  };
  const Array queries = byHead(query, queryHeads);
  const Array values = byHead(value, heads);
  const Shape memory{query.size(0), heads, queries.size(4), values.size(4)};
  const Array first = past ? past.to(DType::Float32).reshape(memory) : values("new_zeros", memory);
  LoopOperands operands{
      .steps = query.size(1), .carried = {first}, .sliced = {queries, byHead(key, keyHeads), values}};
  if (decays) operands.sliced.push_back(byHead(decay, heads)("exp")("mT"));
  if (corrects) operands.sliced.push_back(byHead(rate, rate.size(-1)));
  const size_t joined = results > 2 ? 2 : 1;
  const Lower body = [=](const Call& step) {
    const auto operand = [&](size_t k) { return readAs<Array>(step, step[k]); };
    const Array kept = decays ? operand(1) * operand(5) : operand(1);
    const Array news =
        corrects ? (operand(4) - operand(3)("matmul", kept)) * step.operands().back() : operand(4);
    const Array state = kept + operand(3)("mT") * news;
    Operand::List next{state, operand(2)("matmul", state)("unsqueeze", 0), state("unsqueeze", 0)};
    next.resize(1 + joined);
    return next;
  };
  const std::vector<StageRef> given =
      query.call().lowering().runLoop({.body = body, .joined = joined}, operands);
  const double factor = scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(queries.size(4)));
  const DType dtype = past ? past.dtype() : query.dtype();
  Operand::List outputs{(query.with(given[1])("transpose", 0, 1)("flatten", 2) * factor).to(query.dtype()),
                        query.with(given[0]).to(dtype)};
  if (joined > 1) outputs.emplace_back(query.with(given[2])("transpose", 0, 1).to(dtype));
  return outputs;
}

}  // namespace

void defineRecurrent(Registrar& registrar) {
  define(registrar, "LinearAttention", linearAttention);
  define(registrar, "RecurrentEnd", recurrentEnd);
  define(registrar, "RecurrentStart", recurrentStart);
  define(registrar, "RecurrentStep", recurrentStep);
}

}  // namespace frit::onnx_nodes
