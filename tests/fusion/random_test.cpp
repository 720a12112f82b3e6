#include <doctest/doctest.h>

#include <cstdlib>

#include "base/shape.h"
#include "support/random_graph.h"

namespace frit::test {
namespace {

/// FRIT_TEST_SEED moves the range of seeds, for longer hunts.
uint64_t firstSeed() {
  const char* text = std::getenv("FRIT_TEST_SEED");
  return text != nullptr ? std::stoull(text) : 0;
}

void checkRandomGraph(const FusionCompiler& compiler, uint64_t seed) {
  const RandomGraph graph = randomGraph(seed);
  std::string layouts;
  std::vector<GuardedTensor> guarded;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  for (const Tensor& input : graph.inputs) {
    inputs.push_back(guarded.emplace_back(GuardedTensor::copyOf(input)).tensor());
    layouts += name(input.dtype()) + str(input.sizes()) + " strides " + str(input.strides()) + "\n";
  }
  for (const Tensor& output : graph.outputs) {
    const Shape strides = seed % 4 == 1 ? denseStrides(output.sizes(), output.sizes()) : output.strides();
    outputs.push_back(guarded.emplace_back(output.sizes(), strides, output.dtype()).tensor());
  }
  INFO("seed ", seed, "\n", layouts, graph.text);
  CHECK_NOTHROW(compiler.debugLaunchGraph(Graph::parse(graph.text), inputs, outputs));
  for (size_t k = 0; k < outputs.size(); ++k)
    CHECK(difference(outputs[k], graph.outputs[k], graph.tolerances[k]) == "");
  for (size_t k = 0; k < inputs.size(); ++k)
    CHECK(difference(inputs[k], graph.inputsAfter[k], {0.0, 0.0}) == "");
  for (const GuardedTensor& tensor : guarded) CHECK(tensor.intact());
}

void checkRandomGraphs(const Config& config, uint64_t first, uint64_t count) {
  const FusionCompiler compiler(config);
  for (uint64_t seed = firstSeed() + first; seed < firstSeed() + first + count; ++seed)
    checkRandomGraph(compiler, seed);
}

}  // namespace

TEST_CASE("random graphs agree with the interpreter") { checkRandomGraphs(Config::fromEnv(), 0, 70); }

TEST_CASE("random graphs agree when unfused") {
  setFuserEnabled(false);
  checkRandomGraphs(Config::fromEnv(), 70, 6);
  setFuserEnabled(true);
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
