#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/shape.h"
#include "support/random_graph.h"
#include "support/unfused.h"

namespace frit::test {
namespace {

/// FRIT_TEST_SEED moves the range of seeds, for longer hunts.
uint64_t firstSeed() {
  const char* text = std::getenv("FRIT_TEST_SEED");
  return text != nullptr ? std::stoull(text) : 0;
}

/// The ways in which the generator's ops can be wrong. Any other refusal is a fault.
constexpr std::array kMistakes{"cannot broadcast",
                               "cannot join",
                               "cannot stack",
                               "cannot multiply",
                               "cannot pad shape",
                               "cannot reduce an empty",
                               "cannot subtract with a bool",
                               "expected a floating-point",
                               "out of range",
                               "does not fit in",
                               "not defined for bool",
                               "is invalid for",
                               "is larger than the padded"};

void checkCall(const FusionCompiler& compiler, const RandomGraph& graph, const RandomCall& call,
               uint64_t seed) {
  std::string layouts;
  std::vector<GuardedTensor> guarded;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  for (const Tensor& input : call.inputs) {
    inputs.push_back(guarded.emplace_back(GuardedTensor::copyOf(input)).tensor());
    layouts += name(input.dtype()) + str(input.sizes()) + " strides " + str(input.strides()) + "\n";
  }
  for (const Tensor& output : call.outputs) {
    const Shape strides = seed % 4 == 1 ? denseStrides(output.sizes(), output.sizes()) : output.strides();
    outputs.push_back(guarded.emplace_back(output.sizes(), strides, output.dtype()).tensor());
  }
  INFO("seed ", seed, ", call ", &call - graph.calls.data(), "\n", layouts, graph.text);
  CHECK_NOTHROW(compiler.debugLaunchGraph(graph.graph, inputs, outputs));
  for (size_t k = 0; k < outputs.size(); ++k)
    CHECK(difference(outputs[k], call.outputs[k], graph.tolerances[k]) == "");
  for (size_t k = 0; k < inputs.size(); ++k)
    CHECK(difference(inputs[k], call.inputsAfter[k], {0.0, 0.0}) == "");
  for (const GuardedTensor& tensor : guarded) CHECK(tensor.intact());
}

void checkRandomGraph(const FusionCompiler& compiler, uint64_t seed) {
  const RandomGraph graph = randomGraph(seed);
  for (const RandomCall& call : graph.calls) checkCall(compiler, graph, call, seed);
  for (const auto& refusal : graph.refusals) {
    const std::string& message = refusal.second;
    CHECK_MESSAGE(std::ranges::any_of(
                      kMistakes, [&](const char* text) { return message.find(text) != std::string::npos; }),
                  message);
    CHECK_THROWS_WITH_AS(compiler.getOrCompile(refusal.first, graph.calls[0].inputs), message.c_str(), Error);
  }
}

void checkRandomGraphs(const FusionCompiler& compiler, uint64_t first, uint64_t count) {
  for (uint64_t seed = firstSeed() + first; seed < firstSeed() + first + count; ++seed)
    checkRandomGraph(compiler, seed);
}

void checkRandomGraphs(const Config& config, uint64_t first, uint64_t count) {
  checkRandomGraphs(FusionCompiler(config), first, count);
}

}  // namespace

TEST_CASE("random graphs agree with the interpreter") { checkRandomGraphs(Config::fromEnv(), 0, 70); }

TEST_CASE("random graphs agree when unfused") {
  setFuserEnabled(false);
  checkRandomGraphs(Config::fromEnv(), 70, 6);
  setFuserEnabled(true);
}

TEST_CASE("random graphs agree on the unfused kernel, with and without the other methods") {
  checkRandomGraphs(compilerWith(Kernels::UnfusedAndMethods), 0, 70);
  checkRandomGraphs(compilerWith(Kernels::UnfusedAlone), 0, 100);
}

TEST_CASE("random graphs agree under clang") {
  Config config = Config::fromEnv();
  config.cxx = "clang++";
  config.cxxFlags = "";
  checkRandomGraphs(config, 76, 12);
}

#ifdef __x86_64__
TEST_CASE("random graphs agree on the portable instruction set") {
  Config config = Config::fromEnv();
  config.cxxFlags += " -march=x86-64";
  checkRandomGraphs(config, 88, 12);
}
#endif

}  // namespace frit::test
