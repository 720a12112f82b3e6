// The epilogues that a core applies itself.
#include <doctest/doctest.h>

#include <cmath>

#include "contraction/trial.h"
#include "support/tensors.h"

namespace frit::test {
namespace {

constexpr int kEndings = 5;

/// Each part of a Finish, alone or with others. The channels of `x` are its second dimension.
Value addEnding(Trial& trial, int ending, Value x, const Value& residual, int64_t channels) {
  Graph& graph = trial.graph;
  if (ending % 2 == 0) {  // A variance of 1 keeps it exact.
    const Value variance = graph.call("aten::ones_like", {trial.weight({channels})});
    x = graph.call("aten::batch_norm", {x, trial.weight({channels}), trial.weight({channels}),
                                        trial.weight({channels}), variance, false, 0.1, 0.0, false});
  }
  if (ending == 1 || ending == 2) x = x + residual;
  if (ending == 2) return graph.call("aten::relu", {x});
  if (ending == 3) return graph.call("aten::hardtanh", {x, -3, 7});
  return ending == 4 ? graph.call("aten::hardswish", {x}) : x;
}

bool finishesInRegisters(const Trial& trial) {
  return getOrCompile(trial.graph, trial.inputs)->explain().find("in registers") != std::string::npos;
}

}  // namespace

TEST_CASE("products that finish in registers agree with the interpreter") {
  forEachToolchain([](const FusionCompiler& compiler, uint64_t seed) {
    Trial trial(seed, seed % 4 == 2 ? DType::Float64 : DType::Float32);
    for (int ending = 0; ending < kEndings; ++ending) {
      // Some depths take several sums, and one takes several blocks.
      const int64_t depth = ending == 2 ? 1030 : ending == 1 ? 300 : trial.between(8, 40);
      const int64_t rows = trial.between(7, 17),
                    columns = trial.between(0, 1) == 0 ? 80 : trial.between(33, 90);
      const Value residual =
          trial.graph.call("aten::linear", {trial.input({rows, 9}), trial.weight({columns, 9})});
      const Value x = trial.input({rows, depth}), weight = trial.weight({columns, depth});
      const Value sums = ending % 2 == 0
                             ? trial.graph.call("aten::linear", {x, weight})
                             : trial.graph.call("aten::linear", {x, weight, trial.weight({columns})});
      // A temporary, which may take the residual's place.
      const Value finished = addEnding(trial, ending, sums, residual, columns);
      trial.graph.output(
          ending == 4 ? finished : trial.graph.call("aten::linear", {finished, trial.weight({17, columns})}));
    }
    trial.check(compiler);
  });
}

TEST_CASE("grouped and depthwise convolutions that finish in registers agree with the interpreter") {
  forEachToolchain([](const FusionCompiler& compiler, uint64_t seed) {
    Trial trial(seed);
    Graph& graph = trial.graph;
    for (int ending = 0; ending < kEndings; ++ending) {
      // 17 by 17 taps take two sums, and groups of 24 channels are a batch of products.
      const int64_t taps = ending == 3 ? 17 : 3, members = ending == 2 ? 24 : 1;
      const int64_t channels = ending == 2 ? 48 : trial.between(17, 35);
      const Shape sizes =
          ending == 2 ? Shape{1, 10, 11, channels} : Shape{1, 3, trial.between(4, 13), channels};
      const Value image = graph.call("aten::permute", {trial.input(sizes), {0, 3, 1, 2}});
      const Value sums = graph.call("aten::conv2d", {image, trial.weight({channels, members, taps, taps}),
                                                     std::nullopt, 1, taps / 2, 1, channels / members});
      const Value finished = addEnding(trial, ending, sums, image, channels);
      graph.output(graph.call("aten::permute", {finished, {0, 2, 3, 1}}));
    }
    trial.check(compiler);
  });
}

TEST_CASE("only epilogues that a core can repeat exactly run in registers, and they keep NaN") {
  for (int ending = 0; ending <= kEndings; ++ending) {
    CAPTURE(ending);
    Trial trial(0);
    const Value sums = trial.graph.call("aten::linear", {trial.input({7, 8}), trial.weight({33, 8})});
    const Value residual = trial.input({7, 33});
    trial.graph.output(ending < kEndings ? addEnding(trial, ending, sums, residual, 33)
                                         : trial.graph.call("aten::relu", {sums}) + residual);
    trial.inputs[0].data<float>()[0] = NAN;
    trial.inputs[0].data<float>()[8] = INFINITY;
    CHECK(finishesInRegisters(trial) == (ending < kEndings));
    trial.check(FusionCompiler());
  }
}

}  // namespace frit::test
