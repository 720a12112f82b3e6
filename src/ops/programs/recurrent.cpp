// Recurrent layers. The products with the inputs of all steps are one product, ahead of a loop over the
// steps.
#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "ops/common/composing.h"
#include "ops/families.h"

namespace frit {
namespace {

enum class Cell : uint8_t { Lstm, Gru, Tanh, Relu };

int64_t gatesOf(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }

/// One step. `fed` is the input's share of the gates, and `state` is h and then, for an LSTM, c.
Operand::List stepCell(const Call& call, Cell cell, const StageRef& fed, const Operand::List& state,
                       const Operand& weight, const Operand& bias) {
  const StageRef recurring = call.op("aten::linear", {state[0], weight, bias}).tensor();
  const StageRef last = state.back().tensor();
  const Shape gates = append(dropLast(last.shape(), 1), {gatesOf(cell) * last.size(-1)});
  if (fed.shape() != gates || recurring.shape() != gates || fed.dtype() != last.dtype() ||
      recurring.dtype() != last.dtype()) {
    fail(
        "a {} state of shape {} needs gates of that dtype and shape {}, but the input gives {} {} and the "
        "state {} {}",
        name(last.dtype()), str(last.shape()), str(gates), name(fed.dtype()), str(fed.shape()),
        name(recurring.dtype()), str(recurring.shape()));
  }
  const auto share = [&](const StageRef& source, int64_t gate, const Indices& at) {
    return loadWide(source, shifted(at, last.rank() - 1, gate * last.size(-1)));
  };
  const auto gate = [&](Op activation, int64_t number, const Indices& at) {
    return apply(activation, share(fed, number, at) + share(recurring, number, at));
  };
  const auto next = [&](const ComputeBody& body) {
    return castElements(compute(last.shape(), body), last.dtype());
  };
  switch (cell) {
    case Cell::Tanh: return {next([&](const Indices& at) { return gate(Op::Tanh, 0, at); })};
    case Cell::Relu:
      return {
          next([&](const Indices& at) { return maximum(share(fed, 0, at) + share(recurring, 0, at), 0); })};
    case Cell::Gru:
      return {next([&](const Indices& at) {
        const Expr candidate =
            apply(Op::Tanh, share(fed, 2, at) + gate(Op::Sigmoid, 0, at) * share(recurring, 2, at));
        return candidate + gate(Op::Sigmoid, 1, at) * (loadWide(last, at) - candidate);
      })};
    case Cell::Lstm: break;
  }
  const StageRef memory = next([&](const Indices& at) {
    return gate(Op::Sigmoid, 1, at) * loadWide(last, at) + gate(Op::Sigmoid, 0, at) * gate(Op::Tanh, 2, at);
  });
  return {next([&](const Indices& at) {
            return gate(Op::Sigmoid, 3, at) * apply(Op::Tanh, loadWide(memory, at));
          }),
          memory};
}

Operand::List stateOf(Cell cell, const Operand& given) {
  Operand::List state = cell == Cell::Lstm ? given.list() : Operand::List{given};
  if (cell == Cell::Lstm && state.size() != 2) fail("expected 2 tensors of state, got {}", state.size());
  for (const Operand& part : state) {
    if (floatingTensor(part).rank() == 0) fail("the state must not have rank 0");
  }
  return state;
}

Operand runCell(const Call& call, Cell cell) {
  const StageRef fed = call.op("aten::linear", {call[0], call[2], call[4]}).tensor();
  const Operand::List state = stepCell(call, cell, fed, stateOf(cell, call[1]), call[3], call[5]);
  return cell == Cell::Lstm ? state : state[0];
}

/// One layer in one direction. Gives its last state, and then h for every step. `weights` are those of the
/// input and of the state, any two biases, and any projection.
std::vector<StageRef> runDirection(const Call& call, Cell cell, const StageRef& input,
                                   const std::vector<StageRef>& state, std::span<const Operand> weights,
                                   bool backwards) {
  const bool biased = weights.size() >= 4;
  const bool projects = weights.size() % 2 == 1;
  const size_t parts = state.size();
  const StageRef fed = call.op("aten::linear", {input, weights[0], biased ? weights[2] : Operand()}).tensor();
  LoopOperands operands{
      .steps = input.size(0), .carried = state, .sliced = {fed}, .captured = {weights[1].tensor()}};
  if (biased) operands.captured.push_back(weights[3].tensor());
  if (projects) operands.captured.push_back(weights.back().tensor());
  const Lower body = [=](const Call& step) {
    const auto carried = step.operands().begin() + 1;
    Operand::List next =
        stepCell(step, cell, step[parts + 1].tensor(), {carried, carried + static_cast<ptrdiff_t>(parts)},
                 step[parts + 2], biased ? step[parts + 3] : Operand());
    if (projects) next[0] = step.op("aten::linear", {next[0], step.operands().back()});
    if (next[0].tensor().shape() != step[1].tensor().shape())
      fail("the weights do not fit a state of shape {}", str(step[1].tensor().shape()));
    next.push_back(step.op("aten::unsqueeze", {next[0], 0}));
    return next;
  };
  return call.lowering().runLoop({.body = body, .backwards = backwards}, operands);
}

Operand runLayers(const Call& call, Cell cell) {
  const bool batchFirst = call[8].boolean();
  const auto inTimeOrder = [&](const Operand& tensor) {
    return (batchFirst ? call.op("aten::transpose", {tensor, 0, 1}) : tensor).tensor();
  };
  if (floatingTensor(call[0]).rank() != 3)
    fail("expected an input of rank 3, got shape {}", str(call[0].tensor().shape()));
  StageRef sequence = inTimeOrder(call[0]);
  const Operand::List first = stateOf(cell, call[1]);
  const std::span<const Operand> weights = call[2].list();
  const int64_t layers = call[4].integer();
  const int64_t directions = call[7].boolean() ? 2 : 1;
  for (const Operand& part : first) {
    const StageRef tensor = part.tensor();
    if (layers < 1 || layers > tensor.size(0) || tensor.rank() != 3 || tensor.size(0) != layers * directions)
      fail("a state of shape {} does not fit {} layers in {} directions", str(tensor.shape()), layers,
           directions);
  }
  const bool projects = first[0].tensor().size(2) != first.back().tensor().size(2);
  const int64_t each = (call[3].boolean() ? 4 : 2) + (projects ? 1 : 0);
  if (std::ssize(weights) != each * layers * directions)
    fail("expected {} parameters, got {}", each * layers * directions, weights.size());

  std::vector<Operand::List> last(first.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0) sequence = call.op("aten::dropout", {sequence, call[5], call[6]}).tensor();
    Operand::List outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      const int64_t number = layer * directions + direction;
      std::vector<StageRef> state;
      state.reserve(first.size());
      for (const Operand& part : first) state.push_back(call.op("aten::select", {part, 0, number}).tensor());
      const std::vector<StageRef> results =
          runDirection(call, cell, sequence, state, weights.subspan(number * each, each), direction == 1);
      for (size_t part = 0; part < last.size(); ++part) last[part].emplace_back(results[part]);
      outputs.emplace_back(results.back());
    }
    sequence = (directions == 1 ? outputs[0] : call.op("aten::cat", {Operand(outputs), 2})).tensor();
  }
  Operand::List results{inTimeOrder(sequence)};
  for (const Operand::List& parts : last) results.push_back(call.op("aten::stack", {Operand(parts), 0}));
  return results;
}

}  // namespace

void registerRecurrent(Registrar& ops) {
  for (const auto& named : {std::pair{"lstm", Cell::Lstm},
                            {"gru", Cell::Gru},
                            {"rnn_tanh", Cell::Tanh},
                            {"rnn_relu", Cell::Relu}}) {
    const char* state = named.second == Cell::Lstm ? "Tensor[] hx" : "Tensor hx";
    ops.add(fmt::format(
                "aten::{}(Tensor input, {}, Tensor[] params, bool has_biases, int num_layers, float dropout, "
                "bool train, bool bidirectional, bool batch_first)",
                named.first, state),
            OpClass::Contraction, [=](const Call& call) { return runLayers(call, named.second); });
    ops.add(
        fmt::format(
            "aten::{}_cell(Tensor input, {}, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None)",
            named.first, state),
        OpClass::Contraction, [=](const Call& call) { return runCell(call, named.second); });
  }
}

}  // namespace frit
