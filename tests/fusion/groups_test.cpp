// How graphs are cut into kernels.
#include <doctest/doctest.h>
#include <omp.h>

#include <cstdlib>
#include <fstream>
#include <functional>
#include <numeric>
#include <sstream>

#include "runtime/reports/inspect.h"
#include "support/tensors.h"

namespace frit::test {
namespace {

Inspection planOf(const Graph& graph, Arguments inputs = {}) {
  return inspect(FusionCompiler(), graph, inputs, Device::cpu(), "");
}

/// Applies `step` to a 64 x 64 input, `count` times over.
Graph repeated(int count, const std::function<Value(Graph&, const Value&)>& step) {
  Graph graph;
  Value value = graph.input("x", DType::Float32, {64, 64});
  for (int done = 0; done < count; ++done) value = step(graph, value);
  graph.output(value);
  return graph;
}

}  // namespace

TEST_CASE("the workloads take few kernels, and store nothing large") {
  for (const char* name : {"lstm_cell", "bias_gelu", "swiglu_bf16", "adam_step", "black_scholes_f64",
                           "transpose_add", "rope_bf16", "batch_norm_add_relu", "masked_softmax",
                           "add_layer_norm", "rms_norm_bf16", "nbody_forces", "column_sums"}) {
    CAPTURE(std::string(name));
    const Inspection plan = planOf(workloadGraph(name));
    CHECK(plan.kernels == 1);
    CHECK(plan.workspaceBytes == 0);
  }
  const Inspection loss = planOf(workloadGraph("cross_entropy"));
  CHECK(loss.kernels == 2);
  CHECK(loss.workspaceBytes <= 2 * 256 * 4);
  CHECK(planOf(workloadGraph("box_iou")).workspaceBytes <= 3 * 3000 * 4);
  CHECK(planOf(workloadGraph("nbody_forces"), {ramp({9, 3}), ramp({9})}).kernels == 1);
}

TEST_CASE("a reshape that no split of the axes can follow starts a new group") {
  Graph graph;
  const Value doubled = graph.input("x") * 2;
  graph.output(doubled);
  graph.output(graph.call("aten::reshape", {doubled, {-1, 20}}) + 1);
  const Tensor x = ramp({3, 20, 24});
  CHECK(planOf(graph, {x}).kernels == 2);
  CHECK(valuesOf(getOrCompile(graph, {x})->run({x})[1]) == valuesOf(ramp({72, 20}, DType::Float32, 1, 2)));
}

TEST_CASE("with fusion off each op is a kernel") {
  setFuserEnabled(false);
  CHECK(planOf(workloadGraph("lstm_cell")).kernels == 11);
  setFuserEnabled(true);
}

TEST_CASE("explain says why a group ends") {
  const Graph graph = repeated(1, [](Graph& built, const Value& x) {
    const Value rows = built.call("aten::softmax", {x, 1});
    return built.call("aten::sum", {rows, {0}});
  });
  const Inspection plan = planOf(graph);
  CHECK(plan.kernels == 2);
  CHECK(plan.groups.find("because its consumer reduces other axes") != std::string::npos);
  CHECK(plan.groups.find("reads   %x float32[64, 64]") != std::string::npos);
  CHECK(plan.dot.find("g0 -> b") != std::string::npos);
}

TEST_CASE("many pieces are joined in their own layout") {
  Graph graph;
  std::vector<Value> pieces;
  for (int64_t piece = 0; piece < 5; ++piece) {
    const Value pixels = graph.input("x" + std::to_string(piece), DType::Float32, {1, 20, 30, 16 + piece});
    pieces.push_back(graph.call("aten::permute", {pixels, {0, 3, 1, 2}}));
  }
  graph.output(graph.call("aten::amax", {graph.call("aten::cat", {pieces, 1}), {1}}));
  CHECK(planOf(graph).groups.find("map over [600, 17]") != std::string::npos);
}

TEST_CASE("an image takes its result's layout before it is enlarged") {
  Graph graph;
  const Value image =
      graph.call("aten::permute", {graph.input("x", DType::Float32, {1, 9, 10, 21}), {0, 3, 1, 2}});
  graph.output(graph.call("aten::upsample_bilinear2d", {image, {90, 100}, false}));
  CHECK(planOf(graph).groups.find("map over [21, 9, 100]") != std::string::npos);
}

TEST_CASE("equal and dead values are computed once and never") {
  const Graph graph = repeated(1, [](Graph& built, const Value& x) {
    built.call("aten::cumsum", {x, 0});
    return built.call("aten::erf", {x}) + built.call("aten::erf", {x});
  });
  const Inspection plan = planOf(graph);
  CHECK(plan.kernels == 1);
  CHECK(plan.groups.find("ops     erf, add\n") != std::string::npos);
}

TEST_CASE("writing one row of a cache costs that row") {
  for (const bool indexed : {false, true}) {
    Graph graph;
    const Value cache = graph.input("cache", DType::Float32, {4096, 64});
    const Value row = graph.call("aten::select", {cache, 0, 6}) * 2.0;
    if (indexed) {
      graph.call("aten::index_copy_",
                 {cache, 0, graph.input("at", DType::Int64, {1}), graph.call("aten::unsqueeze", {row, 0})});
    } else {
      graph.call("aten::copy_", {graph.call("aten::select", {cache, 0, 7}), row});
    }
    graph.output(row + 1.0);
    const Inspection plan = planOf(graph);
    INFO(plan.groups);
    CHECK(plan.workspaceBytes <= 512);
    CHECK(plan.groups.find("kB") == std::string::npos);
  }
}

TEST_CASE("graphs of 10,000 nodes give plans in proportion") {
  const auto check = [](const Graph& graph, int64_t mostKernels) {
    const Inspection plan = planOf(graph);
    CHECK(plan.kernels <= mostKernels);
    CHECK(plan.workspaceBytes <= 4 * 64 * 64 * 4);
    CHECK(plan.source.size() < 2'000'000);
  };
  check(repeated(10'000, [](Graph&, const Value& x) { return x + 1.0; }), 50);
  check(repeated(5'000, [](Graph&, const Value& x) { return x * x + x; }), 50);
  check(repeated(5'000, [](Graph& graph, const Value& x) { return x + graph.call("aten::t", {x}); }), 5'000);
  check(repeated(2'000,
                 [](Graph& graph, const Value& x) {
                   return graph.call(
                       "aten::reshape",
                       {graph.call("aten::t", {graph.call("aten::roll", {x, {3}, {0}})}), {-1, 32}});
                 }),
        2'000);

  Graph graph;
  std::vector<Value> pieces;
  pieces.reserve(1000);
  for (int piece = 0; piece < 1000; ++piece)
    pieces.push_back(graph.input("x" + std::to_string(piece), DType::Float32, {piece + 1}));
  graph.output(graph.call("aten::cat", {pieces, 0}));
  check(graph, 1000);
}

TEST_CASE("layer norms of every width up to 4,096 take at most 12 kernels") {
  Graph graph;
  const Value x = graph.input("x");
  const Value weight = graph.input("weight");
  graph.output(graph.call("aten::layer_norm", {x, graph.call("aten::size", {weight}), weight, weight}));
  const FusionCompiler compiler;
  const CounterDelta compiled("kernels_compiled");
  const CounterDelta hits("disk_cache_hits");
  const Tensor data = Tensor::empty({64 * 4096}, DType::Float32);
  for (int64_t width = 1; width <= 4096; width += width < 300 ? 1 : 13) {
    compiler.getOrCompile(graph, {viewOf(data, {64, width}, {width, 1}), viewOf(data, {width}, {1})});
  }
  CHECK(compiled() + hits() <= 12);
}

TEST_CASE("results have the same bits for 1, 2 and 7 threads") {
  Graph graph;
  const Value x = graph.input("x");
  graph.output(graph.call("aten::sum", {x}));
  graph.output(graph.call("aten::mean", {x, {0}}));
  graph.output(graph.call("aten::softmax", {graph.call("aten::flatten", {x}), 0}));
  graph.output(graph.call("aten::logsumexp", {x, {1}}));
  const Tensor data = ramp({3001, 203}, DType::Float32, -1.3, 0.037);
  const auto fusion = getOrCompile(graph, {data});
  const int usual = omp_get_max_threads();
  std::vector<std::vector<double>> first;
  for (const int threads : {1, 2, 7}) {
    omp_set_num_threads(threads);
    std::vector<std::vector<double>> results;
    for (const Tensor& output : fusion->run({data})) results.push_back(valuesOf(output));
    if (first.empty()) first = results;
    CHECK((results == first));
  }
  omp_set_num_threads(usual);
}

TEST_CASE("a window shares its kernel with a map, but not with a reduction") {
  const auto kernelsFor = [](const std::function<Value(Graph&, const Value&)>& follow) {
    Graph graph;
    const Value image = graph.input("x", DType::Float32, {2, 16, 14, 14});
    const Value weight = graph.input("weight", DType::Float32, {16, 1, 7, 7});
    graph.output(follow(graph, graph.call("aten::conv2d", {image, weight, std::nullopt, 1, 3, 1, 16})));
    return planOf(graph).kernels;
  };
  CHECK(kernelsFor([](Graph& graph, const Value& x) { return graph.call("aten::relu", {x}); }) == 1);
  CHECK(kernelsFor([](Graph& graph, const Value& x) { return graph.call("aten::sum", {x, {2, 3}}); }) == 2);
  CHECK(kernelsFor([](Graph& graph, const Value& x) {
          return graph.call("aten::softmax", {x * 2.0, 1});
        }) == 2);
}

#ifdef __x86_64__
TEST_CASE("several strided copies in one kernel compile for AVX2" *
          doctest::skip(!__builtin_cpu_supports("avx2"))) {
  const FusionCompiler compiler(
      Config{.cxxFlags = "-march=x86-64-v3", .cacheDir = Config::fromEnv().cacheDir});
  Graph graph;
  const Value x = graph.input("x");
  for (int part = 0; part < 5; ++part)
    graph.output(graph.call("aten::clone", {graph.call("aten::select", {x, -1, part})}));
  const Tensor data = Tensor::empty({5, 5, 5}, DType::Float32);
  std::iota(data.data<float>(), data.data<float>() + data.numel(), 0.0F);
  const std::vector<Tensor> parts = compiler.getOrCompile(graph, {data})->run({data});
  for (int k = 0; k < 125; ++k) CHECK(parts[k % 5].data<float>()[k / 5] == k);
}

// FRIT_TEST_REWRITE=1 saves the kernels as they are now.
TEST_CASE("kernels match their golden files") {
  const FusionCompiler compiler(
      Config{.cxxFlags = "-march=x86-64-v3", .cacheDir = Config::fromEnv().cacheDir});
  for (const std::string name : {"bias_gelu", "masked_softmax", "column_sums"}) {
    const std::string path = FRIT_SOURCE_DIR "/tests/fusion/golden/" + name + ".txt";
    const std::string source = inspect(compiler, workloadGraph(name), {}, Device::cpu(), "").source;
    if (std::getenv("FRIT_TEST_REWRITE") != nullptr) std::ofstream(path) << source;
    std::ostringstream golden;
    golden << std::ifstream(path).rdbuf();
    CHECK(source == golden.str());
  }
}
#endif

}  // namespace frit::test
