#include "te/nests.h"

namespace frit::test {
namespace {

Graph graphOfOp(const std::string& op, int inputs = 1) {
  Graph graph;
  std::vector<Value::Operand> operands;
  for (int k = 0; k < inputs; ++k) operands.emplace_back(graph.input("x" + std::to_string(k)));
  graph.output(graph.call(op, operands));
  return graph;
}

Tensor interpreted(const Graph& graph, Arguments inputs) {
  return noCompiler().getOrCompile(graph, inputs)->run(inputs)[0];
}

OpLowering fillsWith(double value) {
  return [=](const OpCall& call) {
    return te::Compute("filled", call[0].tensor().dims(),
                       [&](const std::vector<VarHandle>&) { return value; });
  };
}

TEST_CASE("a custom op's lowering may launch another fusion") {
  registerOp("test::times_sum(Tensor x)", [](const OpCall& call) {
    const Tensor terms = ramp({4}, DType::Float32, 1);
    const double sum = valuesOf(getOrCompile(graphOfOp("aten::sum"), {terms})->run({terms})[0])[0];
    return call.op("aten::mul", {call[0], sum});
  });
  const auto fusion = getOrCompile(graphOfOp("test::times_sum"), {ramp({2})});
  CHECK(valuesOf(fusion->run({ramp({3})})[0]) == std::vector<double>{0, 10, 20});
  const Tensor out = ramp({5});
  fusion->launch({ramp({5}, DType::Float32, 1)}, {out});
  CHECK(valuesOf(out) == std::vector<double>{10, 20, 30, 40, 50});
}

TEST_CASE("a custom op is called from text, fuses, and serves new sizes and scalars") {
  registerOp("test::centre(Tensor x, float gain)", [](const OpCall& call) {
    const te::BufHandle x = call[0].tensor();
    const auto sum =
        te::Reduce("sum", {x.dim(0)}, te::Sum(), [&](auto i, auto k) { return x.load(i, k); }, {x.dim(1)});
    return te::Compute("centred", x.dims(), [&](auto i, auto j) {
      return (x.load(i, j) - sum.load(i) / te::cast(x.dim(1), x.dtype())) * call[1].scalar(x.dtype());
    });
  });
  const Graph graph = Graph::parse(R"(graph(%x : Tensor, %gain : float):
    %a : Tensor = aten::abs(%x)
    %b : Tensor = test::centre(%a, %gain)
    %c : Tensor = aten::neg(%b)
    return (%c))");
  Graph same;
  const Value size = same.call("aten::abs", {same.input("x")});
  same.output(-((size - same.call("aten::mean", {size, std::vector{1}, true})) * same.floatInput("gain")));

  const auto fusion = getOrCompile(graph, {smallNumbers({20, 100}), 2.0});
  for (const int64_t width : {100, 104}) {
    const std::vector<Argument> inputs{smallNumbers({width / 5, width}), 1.0 / static_cast<double>(width)};
    const auto run = [&] { CHECK(difference(fusion->run(inputs)[0], interpreted(same, inputs)) == ""); };
    CHECK(growthOf("kernels_launched", run) == 1);
    CHECK(getOrCompile(graph, inputs) == fusion);
    CHECK(FusionCompiler().getOrCompile(graph, inputs)->source() == fusion->source());
  }
}

TEST_CASE("a custom op computes what its loop nest does") {
  const auto define = [](const te::BufHandle& x, const te::BufHandle& at) {
    const te::ExprHandle m = x.dim(0);
    const te::ExprHandle n = x.dim(1);
    const auto gram = te::Reduce("gram", {m, m}, te::Dot(),
                                 [&](auto i, auto j, auto k) { return x.load(i, k) * x.load(j, k); }, {n},
                                 {.initial = [&](auto i, auto) { return x.load(i, 0); }});
    const te::Reducer decay(0, [](auto total, auto term) { return total * 0.5 + term; });
    const auto last = te::Reduce("last", {m}, decay, [&](auto i, auto k) { return gram.load(i, k); }, {m});
    return te::Compute("mixed", {m * n}, [&](auto f) {
      return last.load(f / n) + x.load(at.load(f % n) + 4, f % n) + x.loadOr({at.load(f % n), f - 3}, 7);
    });
  };
  registerOp("test::mixed(Tensor x, Tensor at)",
             [=](const OpCall& call) { return define(call[0].tensor(), call[1].tensor()); });
  const te::BufHandle x("x", {9, 6}, DType::Float32);
  const te::BufHandle at("at", {6}, DType::Int64);
  const std::vector<Tensor> inputs{smallNumbers({9, 6}), smallNumbers({6}, DType::Int64)};
  const Tensor expected = smallNumbers({54});
  te::LoopNest({define(x, at)}).compile({x, at}, {}, noCompiler())->launch(inputs, {expected});
  const auto fusion = getOrCompile(graphOfOp("test::mixed", 2), inputs);
  CHECK(difference(fusion->run(inputs)[0], expected) == "");
  inputs[1].data<int64_t>()[2] = 5;
  CHECK_ERROR(fusion->run(inputs), "index out of range");
}

TEST_CASE("a custom op may have several results, and its errors name it") {
  registerOp("test::pair(Tensor[] xs, int[] sizes, str op)", [](const OpCall& call) -> OpValue {
    const te::BufHandle ramp = te::Compute("ramp", {call[1].list()[0].integer()}, [](auto i) { return i; });
    return std::vector<OpValue>{call.op(call[2].string(), call[0].list()), ramp};
  });
  Graph graph;
  const Value x = graph.input("x");
  for (const Value& result : graph.call("test::pair", {{x, x}, std::vector{3}, "aten::sub"}, 2))
    graph.output(result);
  const std::vector<Tensor> results =
      noCompiler().getOrCompile(graph, {smallNumbers({2})})->run({smallNumbers({2})});
  CHECK(results[0].data<float>()[1] == 0);
  CHECK(results[1].data<int64_t>()[2] == 2);

  registerOp("test::stray(Tensor x)",
             [](const OpCall&) { return te::BufHandle("other", {1}, DType::Float32); });
  CHECK_ERROR(interpreted(graphOfOp("test::stray"), {smallNumbers({2})}), "test::stray");
  registerOp("test::stray(Tensor x)", [](const OpCall& call) { return call[1]; });
  CHECK_ERROR(interpreted(graphOfOp("test::stray"), {smallNumbers({2})}), "there is no operand 1");
  CHECK_ERROR(registerOp("test::empty(Tensor x)", {}), "is empty");
  CHECK_ERROR(registerOverride("test::missing", Device::CPU, fillsWith(0)), "no such op");
}

TEST_CASE("a custom op refuses an operand of too low a rank, or one kept from an earlier call") {
  const Graph graph = graphOfOp("test::wrong");
  registerOp("test::wrong(Tensor x)", [](const OpCall& call) {
    return te::Compute("columns", {call[0].tensor().dim(1)}, [](auto j) { return j; });
  });
  CHECK_ERROR(interpreted(graph, {smallNumbers({2})}), "has 1 dimensions, and so no dimension 1");

  std::optional<OpValue> value;
  std::optional<te::BufHandle> buffer;
  registerOp("test::wrong(Tensor x)", [&](const OpCall& call) {
    buffer = call[0].tensor();
    return value.emplace(call[0]);
  });
  interpreted(graph, {smallNumbers({100})});
  registerOp("test::wrong(Tensor x)", [=](const OpCall&) { return *value; });
  CHECK_ERROR(interpreted(graph, {smallNumbers({2})}), "outside the lowering that made it");
  registerOp("test::wrong(Tensor x)", [=](const OpCall&) { return *buffer; });
  CHECK_ERROR(interpreted(graph, {smallNumbers({2})}), "is not an operand of this op");
}

TEST_CASE("an override is found inside other ops, may decline, and is never displaced") {
  registerOp("test::inner(Tensor x)", fillsWith(1));
  registerOp("test::outer(Tensor x)", [](const OpCall& call) { return call.op("test::inner", {call[0]}); });
  const Graph graph = graphOfOp("test::outer");
  const Tensor single = smallNumbers({1});
  const auto check = [&](const Tensor& input, float value, int64_t overrides) {
    CHECK(growthOf("cpu::inner", [&] { CHECK(*interpreted(graph, {input}).data<float>() == value); }) ==
          overrides);
  };
  registerOverride("test::inner", Device::CUDA, fillsWith(9));
  check(single, 1, 0);
  const auto before = noCompiler().getOrCompile(graph, {single});
  CHECK(noCompiler().getOrCompile(graph, {single}) == before);

  registerOverride("test::inner", Device::CPU, [](const OpCall& call) -> OpValue {
    if (call[0].tensor().sizes()[0] > 1) return std::nullopt;
    return fillsWith(2)(call);
  });
  CHECK(noCompiler().getOrCompile(graph, {single}) != before);
  check(single, 2, 1);
  check(smallNumbers({2}), 1, 0);
  registerOp("test::inner(Tensor x)", fillsWith(3));
  check(single, 2, 1);
  check(smallNumbers({2}), 3, 0);
}

TEST_CASE("an override of a built-in op is found inside a composite one") {
  static bool accepts = true;
  registerOverride("aten::cat", Device::CPU, [](const OpCall& call) -> OpValue {
    if (!accepts) return std::nullopt;
    return call.op("aten::cat", {call[0], call[1]});
  });
  Graph graph;
  const Value x = graph.input("x");
  graph.output(graph.call("quantized::cat", {{x, x}, 0, std::nullopt, std::nullopt}));
  CHECK(growthOf("cpu::cat",
                 [&] { CHECK(interpreted(graph, {smallNumbers({3}, DType::QInt8)}).numel() == 6); }) == 1);
  accepts = false;
}

TEST_CASE("einsum runs its override, inside a custom op too") {
  registerOp("test::gram(Tensor x)", [](const OpCall& call) {
    return call.op("aten::einsum", {"ik,jk", std::vector<OpValue>{call[0], call[0]}});
  });
  Graph plain;
  const Value x = plain.input("x");
  plain.output(plain.call("aten::mm", {x, plain.call("aten::t", {x})}));
  const Tensor input = smallNumbers({3, 5});
  const auto run = [&] {
    CHECK(difference(interpreted(graphOfOp("test::gram"), {input}), interpreted(plain, {input})) == "");
  };
  CHECK(growthOf("cpu::einsum", run) == 1);
  CHECK(growthOf("cuda::einsum", run) == 0);
}

TEST_CASE("upsampling keeps its input's quantization") {
  Graph graph;
  graph.output(graph.call("aten::upsample_nearest2d", {graph.input("q"), std::vector{2, 4}}));
  const Tensor input = smallNumbers({1, 1, 1, 2}, DType::QInt8).withQuantization({0.5, 1});
  const Tensor result = interpreted(graph, {input});
  CHECK((result.quantization() == input.quantization()));
  for (int k = 0; k < 8; ++k) CHECK(result.data<int8_t>()[k] == input.data<int8_t>()[k % 4 / 2]);
}

TEST_CASE("dequantize, add, relu and quantize are one kernel") {
  Graph graph;
  const Value dequantized = graph.call("aten::dequantize", {graph.input("q")});
  const Value sum = dequantized + graph.input("x");
  graph.output(
      graph.call("aten::quantize_per_tensor", {graph.call("aten::relu", {sum}), 0.25, 10, DType::QUInt8}));
  const std::vector<Tensor> inputs{smallNumbers({50}, DType::QInt8).withQuantization({0.5, 1}),
                                   smallNumbers({50}, DType::Float32, 2)};
  std::vector<Tensor> results;
  CHECK(growthOf("kernels_launched", [&] { results = getOrCompile(graph, inputs)->run(inputs); }) == 1);
  for (int k = 0; k < 50; ++k) {
    const float real =
        static_cast<float>(inputs[0].data<int8_t>()[k] - 1) * 0.5F + inputs[1].data<float>()[k];
    CHECK(results[0].data<uint8_t>()[k] == std::max(real, 0.0F) * 4 + 10);
  }
}

TEST_CASE("a custom op's result carries its quantization") {
  registerOp("test::flip(Tensor q)", [](const OpCall& call) {
    const te::BufHandle q = call[0].tensor();
    return te::Compute("flipped", q.dims(), [&](auto i) { return q.load(q.dim(0) - 1 - i); },
                       {.quantization = q.quantization()});
  });
  const Tensor input = smallNumbers({4}, DType::QInt8).withQuantization({0.5, 1});
  const Tensor result = interpreted(graphOfOp("test::flip"), {input});
  CHECK(result.dtype() == DType::QInt8);
  CHECK((result.quantization() == input.quantization()));
  CHECK(result.data<int8_t>()[0] == input.data<int8_t>()[3]);
}

}  // namespace
}  // namespace frit::test
