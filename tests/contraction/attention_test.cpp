#include <doctest/doctest.h>

#include <cmath>
#include <functional>

#include "contraction/trial.h"
#include "runtime/reports/inspect.h"
#include "support/tensors.h"
#include "support/unfused.h"

namespace frit::test {
namespace {

constexpr const char* kAttention = "aten::scaled_dot_product_attention";

/// Returns the result, and the weights between the two products.
std::pair<Value, Value> attendByProducts(Graph& graph, const Value& query, const Value& key,
                                         const Value& value) {
  const Value scores = graph.call("aten::matmul", {query, graph.call("aten::transpose", {key, -2, -1})});
  const Value weights = graph.call("aten::softmax", {scores * 0.125, -1});
  return {graph.call("aten::matmul", {weights, value}), weights};
}

}  // namespace

TEST_CASE("attention of random sizes and strides agrees with the interpreter") {
  const FusionCompiler compiler;
  for (uint64_t seed = 0; seed < 2; ++seed) {
    Trial trial(seed);
    // Several bands of queries, and then several blocks of keys.
    for (const Shape& lengths : {Shape{trial.between(100, 130), trial.between(17, 40)},
                                 Shape{trial.between(8, 12), trial.between(520, 600)}, Shape{13, 32}}) {
      const int64_t width = trial.between(5, 12);
      const Value query = trial.scattered({2, lengths[0], width});
      const Value key = trial.scattered({2, lengths[1], width});
      const Value value = trial.scattered({2, lengths[1], trial.between(5, 20)});
      trial.graph.output(attendByProducts(trial.graph, query, key, value).first);
    }
    const CounterDelta attentions("cpu::attention");
    trial.check(compiler, {});
    CHECK(attentions() == 3);
  }
}

TEST_CASE("a library that lacks the kernels of attention runs it as loops") {
  Trial trial(0);
  const auto input = [&] { return trial.scattered({2, 21, 8}); };
  trial.graph.output(attendByProducts(trial.graph, input(), input(), input()).first);
  const CounterDelta attentions("cpu::attention");
  trial.check(compilerWith(Kernels::UnfusedAndMethods), {});
  CHECK(attentions() == 1);
  trial.check(compilerWith(Kernels::UnfusedAlone), {});
  CHECK(attentions() == 1);
}

TEST_CASE("attention takes masks, causality and shared heads") {
  Trial trial(0);
  Graph& graph = trial.graph;
  const auto input = [&](int64_t heads, int64_t length) { return trial.input({2, heads, length, 8}); };
  graph.output(graph.call(kAttention, {input(2, 21), input(2, 21), input(2, 21), std::nullopt, 0.0, true}));
  graph.output(graph.call(kAttention, {input(2, 9), input(2, 32), input(2, 32), trial.input({2, 1, 9, 32})}));
  graph.output(graph.call(kAttention,
                          {input(4, 10), input(2, 19), input(2, 19), std::nullopt, 0.0, false, 0.5, true}));
  const CounterDelta attentions("cpu::attention");
  trial.check(FusionCompiler(), {});
  CHECK(attentions() == 3);
}

TEST_CASE("attention skips the keys that its mask hides from a whole band") {
  // Adds one attention to the trial, checks it, and returns whether any keys were skipped.
  const auto skips = [](Trial& trial, const Value& result) {
    trial.graph.output(result);
    const CounterDelta attentions("cpu::attention");
    const CounterDelta bands("cpu::attention_bands_shortened");
    trial.check(FusionCompiler(), {});
    CHECK(attentions() == 1);
    return bands() > 0;
  };
  Trial trial(0);
  Graph& graph = trial.graph;
  const Value query = trial.input({3, 110, 27}), key = trial.input({3, 230, 27}),
              value = trial.input({3, 230, 27});
  const auto causal = [&] { return graph.call(kAttention, {query, key, value, std::nullopt, 0.0, true}); };
  const auto byProducts = [&](const std::function<Value(const Value&)>& hide) {
    const Value scores = graph.call("aten::matmul", {query, graph.call("aten::transpose", {key, -2, -1})});
    return graph.call("aten::matmul", {graph.call("aten::softmax", {hide(scores), -1}), value});
  };
  const auto fillAbove = [&](int diagonal, double fill) {
    return byProducts([&](const Value& scores) {
      const Value hidden =
          graph.call("aten::triu", {graph.call("aten::lt", {trial.input({110, 230}), 3}), diagonal});
      return graph.call("aten::masked_fill", {scores * 0.125, hidden, fill});
    });
  };
  SUBCASE("causal") { CHECK(skips(trial, causal())); }
  SUBCASE("a mask that hides all keys from the first band") {
    const Value mask = graph.call("aten::tril", {graph.call("aten::lt", {trial.input({110, 230}), 2}), -70});
    CHECK(skips(trial, graph.call(kAttention, {query, key, value, mask})));
  }
  SUBCASE("padding") {
    const Value mask = graph.call("aten::tril", {graph.call("aten::lt", {trial.input({3, 1, 230}), 2}), 99});
    CHECK(skips(trial, graph.call(kAttention, {query, key, value, mask})));
  }
  SUBCASE("written out") { CHECK(skips(trial, fillAbove(100, -INFINITY))); }
  SUBCASE("written out, with rows of NaN") { CHECK(skips(trial, fillAbove(-70, -INFINITY))); }
  SUBCASE("a finite fill hides nothing") { CHECK_FALSE(skips(trial, fillAbove(1, -3))); }
  SUBCASE("a mask that depends on the scores") {
    CHECK_FALSE(
        skips(trial, byProducts([&](const Value& scores) {
                return graph.call("aten::where", {graph.call("aten::gt", {scores, -1}), scores, -INFINITY});
              })));
  }
  SUBCASE("a hidden value that is not finite") {
    for (const int64_t matrix : {1, 2, 3}) trial.inputs[2].data<float>()[matrix * 230 * 27 - 1] = INFINITY;
    CHECK_FALSE(skips(trial, causal()));
  }
}

TEST_CASE("attention weights that are a result are stored whole") {
  Trial trial(0);
  const auto input = [&] { return trial.input({2, 20, 16}); };
  const auto [result, weights] = attendByProducts(trial.graph, input(), input(), input());
  trial.graph.output(result);
  trial.graph.output(weights);
  trial.check(FusionCompiler(), {});
}

TEST_CASE("wide layers round a normalisation are not taken for attention") {
  Trial trial(0);
  Graph& graph = trial.graph;
  const Value hidden = graph.call("aten::linear", {trial.input({16, 8}), trial.input({24, 8})});
  graph.output(
      graph.call("aten::linear", {graph.call("aten::softmax", {hidden, -1}), trial.input({2000, 24})}));
  CHECK(inspect(FusionCompiler(), graph, trial.inputs, Device::cpu(), "").kernels == 3);
}

TEST_CASE("attention may write its result over its keys") {
  Trial trial(0);
  const auto input = [&] { return trial.input({2, 200, 16}); };
  trial.graph.output(trial.graph.call(kAttention, {input(), input(), input()}));
  const auto fusion = getOrCompile(trial.graph, trial.inputs);
  const Tensor expected = fusion->run(trial.inputs)[0];
  fusion->launch(trial.inputs, {trial.inputs[1]});
  CHECK(difference(trial.inputs[1], expected) == "");
}

TEST_CASE("attention's workspace does not grow with the square of the length") {
  Graph fused;
  fused.output(fused.call(kAttention, {fused.input("q"), fused.input("k"), fused.input("v")}));
  Graph products;
  products.output(
      attendByProducts(products, products.input("q"), products.input("k"), products.input("v")).first);
  for (const Graph& graph : {fused, products, workloadGraph("einsum_attention")}) {
    for (const int64_t length : {1000, 100'000}) {
      const Tensor x = Tensor::empty({1, 2, length, 16}, DType::Float32);
      CHECK(inspect(FusionCompiler(), graph, {x, x, x}, Device::cpu(), "").workspaceBytes <= 8 * length);
    }
  }
}

TEST_CASE("attention with weights below the normal range is right, and leaves such numbers to other work") {
  Trial trial(0);
  const Value query = trial.input({2, 40, 16}), key = trial.input({2, 16, 40}),
              value = trial.input({2, 40, 16});
  const Value scores = trial.graph.call("aten::matmul", {query, key}) / 8 + trial.input({40, 40}) * 50;
  trial.graph.output(
      trial.graph.call("aten::matmul", {trial.graph.call("aten::softmax", {scores, -1}), value}));
  const CounterDelta attentions("cpu::attention");
  trial.check(FusionCompiler(), {});
  CHECK(attentions() == 1);
  const volatile float tiny = 1e-30F;
  CHECK(tiny * 1e-10F > 0);
}

}  // namespace frit::test
