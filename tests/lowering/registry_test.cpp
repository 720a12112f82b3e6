#include "lower/registry.h"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "lowering/lowered.h"

namespace frit::test {
namespace {

std::string unaryGraph(const std::string& op) {
  return fmt::format("graph(%x : Tensor):\n  %y : Tensor = {}(%x)\n  return (%y)", op);
}

Lower timesFactor(int factor) {
  return [factor](const Call& call) { return call.op("aten::mul", {call[0], factor}); };
}

void addCustomOp(const std::string& schema, const Lower& lower) {
  extendRegistry([&](Registrar& ops) { ops.add(schema, OpClass::Custom, lower); });
}

TEST_CASE("a registered op has defaults and an in-place form, and changes the version") {
  const int64_t before = registryVersion();
  addCustomOp("test::scale(Tensor self, float factor=2, int[] unused=[1, 2])", [](const Call& call) {
    return call.op("aten::mul", {call[0], call[1]});
  });
  CHECK(registryVersion() == before + 1);
  CHECK(resultsOf(unaryGraph("test::scale"), {counting({3})}) == Results{{0, 2, 4}});
  CHECK(resultsOf(unaryGraph("test::scale_"), {counting({3})}) == Results{{0, 2, 4}, {0, 2, 4}});
}

TEST_CASE("an override is found inside other ops, may decline, and outlasts later registrations") {
  addCustomOp("test::inner(Tensor self)", timesFactor(2));
  addCustomOp("test::outer(Tensor self)", [](const Call& call) { return call.op("test::inner", {call[0]}); });
  extendRegistry([](Registrar& ops) {
    ops.addOverride("test::inner", Device::CPU, [](const Call& call) {
      if (call[0].tensor().rank() != 1) return Operand();
      return call.op("aten::neg", {call.op("test::inner", {call[0]})});
    });
  });
  addCustomOp("test::inner(Tensor self)", timesFactor(3));

  const std::string text = unaryGraph("test::outer");
  CHECK(resultsOf(text, {counting({2})}) == Results{{0, -3}});
  CHECK(lowered(text, {counting({2})}).counters == std::vector<std::string>{"cpu::inner"});
  CHECK(resultsOf(text, {counting({1, 2})}) == Results{{0, 3}});
  CHECK(lowered(text, {counting({1, 2})}).counters.empty());
  CHECK(lowered(text, {counting({2})}, Device::CUDA).counters.empty());
}

TEST_CASE("a registration that fails changes nothing") {
  const int64_t before = registryVersion();
  const auto addTwo = [](Registrar& ops) {
    ops.add("test::first(Tensor self)", OpClass::Custom, timesFactor(1));
    ops.add("test::second(Matrix self)", OpClass::Custom, timesFactor(1));
  };
  CHECK_THROWS_WITH(extendRegistry(addTwo), "bad schema 'test::second(Matrix self)': unknown type 'Matrix'");
  CHECK_THROWS_WITH(
      extendRegistry([](Registrar& ops) { ops.addOverride("test::first", Device::CPU, timesFactor(1)); }),
      "cannot override test::first: there is no such op");
  CHECK(registryVersion() == before);
}

TEST_CASE("an op that calls itself for ever is an error") {
  addCustomOp("test::endless(Tensor self)",
              [](const Call& call) { return call.op("test::endless", {call[0]}); });
  CHECK_THROWS_WITH(lowered(unaryGraph("test::endless"), {counting({1})}),
                    "test::endless (line 2): ops are nested more than 100 deep");
}

TEST_CASE("threads register and lower at the same time") {
  std::vector<Results> results(4);
  std::vector<std::thread> threads;
  for (int factor = 0; factor < 4; ++factor) {
    threads.emplace_back([&results, factor] {
      const std::string op = fmt::format("test::times{}", factor);
      addCustomOp(op + "(Tensor self)", timesFactor(factor));
      results[factor] = resultsOf(unaryGraph(op), {counting({2})});
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(results == std::vector<Results>{{{0, 0}}, {{0, 1}}, {{0, 2}}, {{0, 3}}});
}

TEST_CASE("overloads for plain numbers do not decide an op's class") {
  const std::vector<OpListing> ops = listOps();
  CHECK(std::ranges::find(ops, "aten::add", &OpListing::name)->opClass == OpClass::Elementwise);
  CHECK(std::ranges::find(ops, "aten::size", &OpListing::name)->opClass == OpClass::Folded);
}

}  // namespace
}  // namespace frit::test
