// The ops that become prim::If and prim::Loop.
#include "base/error.h"
#include "onnx/importer.h"

namespace frit::onnx {
namespace {

Values valuesOf(const Symbols& symbols) {
  Values values;
  for (const Symbol& symbol : symbols) values.push_back(symbol.value);
  return values;
}

/// `values`, with the element types of `like`.
Symbols typedLike(const Values& values, Symbols like) {
  for (size_t k = 0; k < like.size(); ++k) like[k].value = values[k];
  return like;
}

void requireAtLeast(const Symbols& symbols, size_t count, const char* what) {
  if (symbols.size() < count) fail("expected at least {} {}, got {}", count, what, symbols.size());
}

/// One item of an attribute that is a list of integers, or 0.
int64_t listedInteger(const Use& use, std::string_view name, size_t position) {
  const auto found = use.attributes.find(name);
  if (found == use.attributes.end()) return 0;
  const auto* items = std::get_if<std::vector<ir::Literal>>(&found->second.value.value);
  const auto* item = items != nullptr && position < items->size()
                         ? std::get_if<int64_t>(&(*items)[position].value)
                         : nullptr;
  if (item == nullptr) fail("its attribute '{}' has too few integers", name);
  return *item;
}

}  // namespace

Symbols Importer::importIf(Use& use) {
  checkAttributes(use, {"then_branch", "else_branch"});
  const ValueId condition = evaluate("aten::Bool($0)", use);
  std::vector<ir::Block> blocks;
  Symbols results;
  for (const char* branch : {"then_branch", "else_branch"}) {
    blocks.push_back(writer_.block(
        {}, [&](const Values&) { return valuesOf(results = importSubgraph(use, branch, {})); }));
  }
  if (blocks[0].outputs.size() != results.size()) fail("its branches have different numbers of results");
  return typedLike(writer_.control("prim::If", {condition}, std::move(blocks), results.size()), results);
}

Symbols Importer::writeLoop(ValueId trips, ValueId condition, const Symbols& carried,
                            const std::function<Symbols(ValueId, const Symbols&)>& step) {
  std::vector<const char*> types(carried.size() + 1, "Tensor");
  types[0] = "int";
  Symbols results;
  ir::Block body = writer_.block(types, [&](const Values& inputs) {
    results = step(inputs[0], typedLike({inputs.begin() + 1, inputs.end()}, carried));
    requireAtLeast(results, carried.size() + 1, "results of its body");
    return valuesOf(results);
  });
  results.erase(results.begin());
  Values operands = valuesOf(carried);
  operands.insert(operands.begin(), {trips, condition});
  return typedLike(writer_.control("prim::Loop", std::move(operands), {std::move(body)}, results.size()),
                   results);
}

Symbols Importer::importLoop(Use& use) {
  checkAttributes(use, {"body"});
  use.inputs.resize(std::max<size_t>(use.inputs.size(), 2), {writer_.none()});
  const bool counts = !writer_.isNone(use.inputs[0].value);
  const bool tests = !writer_.isNone(use.inputs[1].value);
  const ValueId always = writer_.constant({true});
  const auto step = [&](ValueId trip, Symbols inputs) {
    use.locals["trip"] = trip;
    inputs.insert(inputs.begin(), {{evaluate("scalar_tensor(trip, dtype(7))", use)},
                                   {evaluate("scalar_tensor(True, dtype(9))", use)}});
    Symbols results = importSubgraph(use, "body", inputs);
    requireAtLeast(results, 1, "results of its body");
    results[0].value = counts && !tests ? always : writer_.call("aten::Bool", {results[0].value});
    return results;
  };
  const ValueId trips = counts ? evaluate("aten::Int($0)", use) : writer_.constant({INT64_MAX});
  return writeLoop(trips, tests ? evaluate("aten::Bool($1)", use) : always,
                   {use.inputs.begin() + 2, use.inputs.end()}, step);
}

Symbols Importer::importScan(Use& use) {
  checkAttributes(use, {"body", "num_scan_inputs", "scan_input_axes", "scan_input_directions",
                        "scan_output_axes", "scan_output_directions"});
  const int64_t count = integerAttribute(use, "num_scan_inputs", 0);
  if (count < 1 || count > std::ssize(use.inputs))
    fail("it cannot scan {} of {} inputs", count, use.inputs.size());
  const Symbols states(use.inputs.begin(), use.inputs.end() - count);
  Symbols scanned(use.inputs.end() - count, use.inputs.end());
  const auto rewrite = [&](Symbol& symbol, const char* formula, int64_t axis = 0) {
    use.locals["x"] = symbol.value;
    use.locals["axis"] = writer_.constant({axis});
    symbol.value = evaluate(formula, use);
  };
  for (size_t k = 0; k < scanned.size(); ++k) {
    rewrite(scanned[k], "movedim(x, axis, 0)", listedInteger(use, "scan_input_axes", k));
    if (listedInteger(use, "scan_input_directions", k) != 0) rewrite(scanned[k], "flip(x, 0)");
  }
  const ValueId always = writer_.constant({true});
  const ValueId first = writer_.constant({int64_t{0}});
  const auto step = [&](ValueId trip, Symbols inputs) {
    for (const Symbol& all : scanned)
      inputs.push_back({writer_.call("aten::select", {all.value, first, trip}), all.carried});
    Symbols results = importSubgraph(use, "body", inputs);
    results.insert(results.begin(), {always});
    return results;
  };
  Symbols results = writeLoop(writer_.call("aten::size", {scanned[0].value, first}), always, states, step);
  for (size_t k = 0; states.size() + k < results.size(); ++k) {
    Symbol& stacked = results[states.size() + k];
    if (listedInteger(use, "scan_output_directions", k) != 0) rewrite(stacked, "flip(x, 0)");
    rewrite(stacked, "movedim(x, 0, axis)", listedInteger(use, "scan_output_axes", k));
  }
  return results;
}

Symbols Importer::importSequenceMap(Use& use) {
  checkAttributes(use, {"body"});
  const ValueId always = writer_.constant({true});
  const auto step = [&](ValueId trip, const Symbols& mapped) {
    Symbols inputs = use.inputs;
    for (Symbol& input : inputs) input.value = writer_.call("onnx::ItemOrSelf", {input.value, trip});
    Symbols results = importSubgraph(use, "body", inputs);
    if (results.size() != mapped.size())
      fail("its body has {} results, not {}", results.size(), mapped.size());
    for (size_t k = 0; k < results.size(); ++k) {
      results[k].value = writer_.call("onnx::SequenceInsert", {mapped[k].value, results[k].value});
    }
    results.insert(results.begin(), {always});
    return results;
  };
  return writeLoop(evaluate("len($0)", use), always, Symbols(use.node.outputs.size(), {writer_.list({})}),
                   step);
}

// Each direction is a loop over steps. The inputs' share of every gate is one product before it.
Symbols Importer::importRecurrent(Use& use) {
  checkAttributes(use, {"activation_alpha", "activation_beta", "activations", "clip", "direction",
                        "hidden_size", "input_forget", "layout", "linear_before_reset"});
  const ValueId direction = evaluate("direction='forward'", use);
  const auto is = [&](const char* text) { return direction == writer_.constant({std::string(text)}); };
  if (!is("forward") && !is("reverse") && !is("bidirectional")) fail("its direction is unknown");
  const ValueId always = writer_.constant({true});
  use.locals["kind"] = writer_.constant({std::string(use.node.op)});
  Values sides;
  for (int64_t side = 0; side < (is("bidirectional") ? 2 : 1); ++side) {
    use.locals["side"] = writer_.constant({side});
    use.locals["backward"] = writer_.constant({side == 1 || is("reverse")});
    const ValueId start =
        evaluate("RecurrentStart($0, $1, $2, $3, $4, $5, $6, side, backward, layout=0)", use);
    use.locals["inputs"] = item(start, 0);
    use.locals["active"] = item(start, 1);
    Symbols states{{item(start, 2)}};
    if (use.node.op == "LSTM") states.push_back({item(start, 3)});
    const auto step = [&](ValueId trip, const Symbols& state) {
      use.locals["trip"] = trip;
      use.locals["hidden"] = state.front().value;
      use.locals["cell"] = state.back().value;
      const ValueId next = evaluate(
          "RecurrentStep(kind, inputs, active, trip, hidden, cell, $2, $3, $7, side, activations?, "
          "activation_alpha?, activation_beta?, clip?, input_forget=0, linear_before_reset=0)",
          use);
      Symbols results{{always}};
      for (size_t k = 0; k <= state.size(); ++k) results.push_back({item(next, k)});
      return results;
    };
    Values results = valuesOf(writeLoop(evaluate("size(inputs, 0)", use), always, states, step));
    results.push_back(use.locals["backward"]);
    sides.push_back(writer_.list(std::move(results)));
  }
  use.locals["sides"] = writer_.list(std::move(sides));
  const ValueId joined = evaluate("RecurrentEnd(sides, $4, layout=0)", use);
  Symbols results;
  for (size_t k = 0; k < (use.node.op == "LSTM" ? 3 : 2); ++k) results.push_back({item(joined, k)});
  return results;
}

}  // namespace frit::onnx
