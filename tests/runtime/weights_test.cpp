// A weight has one owner: nothing derived from it outlives it, or is mistaken for another's.
#include <doctest/doctest.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "base/tensor.h"
#include "support/fixtures.h"
#include "support/tensors.h"

namespace frit::test {
namespace {

/// Its weights are packed and folded, and transformed if the image is large.
Graph smallNetwork() {
  Graph graph;
  const Value image =
      graph.call("aten::conv2d", {graph.input("x"), graph.input("filter"), std::nullopt, 1, 1});
  const Value rows = graph.call("aten::permute", {image, {0, 2, 3, 1}});
  const Value weight = graph.input("weight");
  graph.output(graph.call("aten::linear", {rows, weight}) + graph.call("aten::sum", {weight, {1}}));
  return graph;
}

int64_t residentBytes() {
  int64_t size = 0, pages = 0;
  std::ifstream("/proc/self/statm") >> size >> pages;
  return pages * getpagesize();
}

}  // namespace

TEST_CASE(
    "models that are bound, replaced, copied, dropped and run in any order agree with the interpreter") {
  struct Model {
    // Each model's weights are always at the same address.
    Tensor filter = ramp({12, 4, 3, 3});
    Tensor weight = ramp({24, 12});
    std::optional<Graph> graph;
    std::vector<std::shared_ptr<CompiledFusion>> fusions;
    std::optional<Graph> reference;  ///< With copies of the weights.
  };
  std::mt19937_64 random(0);
  const auto bindAnew = [&](Model& model, const char* name, const Tensor& memory) {
    const Tensor values = ramp(memory.sizes());
    for (int64_t k = 0; k < values.numel(); ++k)
      values.data<float>()[k] = static_cast<float>(random() % 5) - 2;
    copyElements(values, memory);
    model.graph->bind(name, random() % 2 == 0 ? memory
                                              : Tensor::wrap(memory.data(), memory.sizes(), memory.strides(),
                                                             DType::Float32));
    model.reference->bind(name, values);
  };
  std::vector<Model> models(3);
  const FusionCompiler kept;
  int runs = 0;
  for (int turn = 0; turn < 150; ++turn) {
    CAPTURE(turn);
    Model& model = models[random() % models.size()];
    const uint64_t action = random() % 8;
    if (!model.reference || action == 0) {
      model.fusions.clear();
      model.graph = model.reference = smallNetwork();
      bindAnew(model, "filter", model.filter);
      bindAnew(model, "weight", model.weight);
    } else if (action == 1 && model.graph) {
      model.fusions.clear();
      bindAnew(model, "weight", model.weight);
    } else if (action == 2 && model.graph) {
      model.graph = Graph(*model.graph);
    } else if (action == 3 && !model.fusions.empty()) {
      model.graph.reset();
    } else {
      const std::vector<Tensor> x{
          ramp({1, 4, 3, 3 + static_cast<int64_t>(random() % 3)}, DType::Float32, -48)};
      if (model.graph) {
        model.fusions.push_back(action == 4   ? getOrCompile(*model.graph, x)
                                : action == 5 ? FusionCompiler().getOrCompile(*model.graph, x)
                                              : kept.getOrCompile(*model.graph, x));
      }
      const Tensor expected = interpreting().getOrCompile(*model.reference, x)->run(x)[0];
      CHECK(difference(model.fusions[random() % model.fusions.size()]->run(x)[0], expected, {0.0, 0.0}) ==
            "");
      ++runs;
    }
  }
  CHECK(runs > 50);
}

TEST_CASE("weights go with the last graph and fusion that hold them") {
  auto owner = std::make_shared<Tensor>(ramp({24, 16}));
  const std::weak_ptr<Tensor> watched = owner;
  std::optional<Graph> graph = smallNetwork();
  graph->bind("filter", ramp({16, 16, 3, 3}));
  graph->bind("weight", Tensor::wrap(owner->data(), {24, 16}, {16, 1}, DType::Float32, {}, owner));
  owner.reset();
  const std::vector<Tensor> x{ramp({1, 16, 8, 8})};
  const std::weak_ptr<CompiledFusion> cached = getOrCompile(*graph, x);
  std::shared_ptr<CompiledFusion> fusion = getOrCompile(*graph, x);
  CHECK(fusion == cached.lock());
  graph.reset();
  fusion->run(x);
  CHECK_FALSE(watched.expired());
  fusion.reset();
  CHECK(watched.expired());
}

// The sanitizers keep freed memory for themselves.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST_CASE("a server's memory stays bounded over many sizes, and returns when its models go") {
  constexpr int64_t kMegabyte = 1 << 20;
  const auto load = [](int64_t filters) {
    Graph graph = smallNetwork();
    graph.bind("filter", ramp({16, 16, 3, 3}));
    graph.bind("weight", ramp({filters, 16}));
    return graph;
  };
  const Tensor pixels = ramp({16 * 100 * 100});
  const auto run = [&](const Graph& graph, int64_t height, int64_t width) {
    const std::vector<Tensor> x{
        viewOf(pixels, {1, 16, height, width}, contiguousStrides({1, 16, height, width}))};
    getOrCompile(graph, x)->run(x);
  };
  run(load(24), 100, 100);
  const int64_t before = residentBytes();
  {
    const Graph graph = load(24);
    for (int64_t size = 0; size < 1000; ++size) run(graph, 68 + size / 32, 68 + size % 32);
    CHECK(residentBytes() - before < 32 * kMegabyte);
  }
  for (int model = 0; model < 16; ++model) run(load(1 << 17), 2, 2);  // 8 MB, and as much again in panels
  CHECK(residentBytes() - before < 32 * kMegabyte);
}
#endif

}  // namespace frit::test
