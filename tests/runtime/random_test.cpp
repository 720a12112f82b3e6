// Random numbers, under a fixed seed. Each bound is about five standard deviations wide.
#include <doctest/doctest.h>
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <span>

#include "support/tensors.h"

namespace frit::test {
namespace {

using Values = std::vector<double>;

constexpr int64_t kDraws = 1 << 18;

/// The graph of one call, whose operands are %x and these constants.
Graph drawing(const std::string& call) {
  return Graph::parse(R"(graph(%x : Tensor):
    %true : bool = prim::Constant[value=1]()
    %two : int = prim::Constant[value=2]()
    %ten : int = prim::Constant[value=10]()
    %quarter : float = prim::Constant[value=0.25]()
    %a : Tensor = )" + call +
                      "\n%b : Tensor = " + call + "\nreturn (%a, %b)");
}

/// The two results of `drawing`.
std::array<Values, 2> draw(const std::string& call, const Tensor& x, const FusionCompiler& compiler = {}) {
  const std::vector<Tensor> results = compiler.getOrCompile(drawing(call), {x})->run({x});
  return {valuesOf(results[0]), valuesOf(results[1])};
}

Tensor ones(const std::vector<int64_t>& sizes, DType dtype = DType::Float32) {
  return ramp(sizes, dtype, 1, 0);
}

/// Pearson's test that the bins have these chances.
void checkBins(const std::vector<int>& bins, const Values& chances) {
  Values counts(chances.size());
  for (const int bin : bins) counts.at(bin) += 1;
  double distance = 0;
  for (size_t bin = 0; bin < counts.size(); ++bin) {
    const double expected = chances[bin] * static_cast<double>(bins.size());
    if (expected == 0) CHECK(counts[bin] == 0);
    if (expected != 0) distance += (counts[bin] - expected) * (counts[bin] - expected) / expected;
  }
  const auto freedom = static_cast<double>(counts.size() - 1);
  CHECK(distance < freedom + 5 * std::sqrt(2 * freedom) + 10);
}

std::vector<int> binsOf(const Values& values, const std::function<double(double)>& bin) {
  std::vector<int> bins;
  for (const double value : values) bins.push_back(static_cast<int>(std::floor(bin(value))));
  return bins;
}

/// Pairs of uniform numbers fill a grid evenly only if they are independent.
void checkIndependent(std::span<const double> first, std::span<const double> second) {
  std::vector<int> cells;
  for (size_t k = 0; k < std::min(first.size(), second.size()); ++k)
    cells.push_back(static_cast<int>(first[k] * 32) * 32 + static_cast<int>(second[k] * 32));
  checkBins(cells, Values(1024, 1.0 / 1024));
}

}  // namespace

TEST_CASE("random ops have their distributions") {
  setSeed(1);
  for (const DType dtype : {DType::BFloat16, DType::Float32, DType::Float64})
    checkBins(binsOf(draw("aten::rand_like(%x)", ones({kDraws}, dtype))[0], [](double u) { return u * 256; }),
              Values(256, 1.0 / 256));
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const auto quantile = [](double z) { return 100 * std::erfc(z / std::numbers::sqrt2); };
    checkBins(binsOf(draw("aten::randn_like(%x)", ones({kDraws}, dtype))[0], quantile),
              Values(200, 1.0 / 200));
  }
  const Tensor x = ones({kDraws});
  checkBins(binsOf(draw("aten::exponential(%x, %quarter)", x)[0],
                   [](double t) { return 50 * -std::expm1(-t / 4); }),
            Values(50, 0.02));
  checkBins(binsOf(draw("aten::randint_like(%x, %two, %ten)", x)[0], [](double n) { return n - 2; }),
            Values(8, 0.125));
  checkBins(binsOf(draw("aten::bernoulli(%x, %quarter)", x)[0], std::identity()), {0.75, 0.25});
  checkBins(binsOf(draw("aten::dropout(%x, %quarter, %true)", x)[0], [](double y) { return y * 3 + 0.01; }),
            {0.25, 0, 0, 0, 0.75});
}

TEST_CASE("multinomial draws by weight, with and without replacement") {
  setSeed(2);
  const Tensor weights = viewOf(ramp({4}), {kDraws / 8, 4}, {0, 1});
  checkBins(binsOf(draw("aten::multinomial(%x, %two, %true)", weights)[0], std::identity()),
            {0, 1.0 / 6, 2.0 / 6, 3.0 / 6});
  const Values drawn = draw("aten::multinomial(%x, %two)", weights)[0];
  std::vector<int> pairs;
  for (size_t k = 0; k < drawn.size(); k += 2) pairs.push_back(static_cast<int>(drawn[k] * 4 + drawn[k + 1]));
  Values chances;
  for (const double first : {0, 1, 2, 3}) {
    for (const double second : {0, 1, 2, 3})
      chances.push_back(first == second ? 0 : first / 6 * second / (6 - first));
  }
  checkBins(pairs, chances);
}

TEST_CASE("elements, ops, calls and seeds are independent") {
  const auto uniform = [](uint64_t seed) {
    setSeed(seed);
    return draw("aten::rand_like(%x)", ones({kDraws}));
  };
  const auto [first, second] = uniform(3);
  checkIndependent(first, second);
  checkIndependent(first, draw("aten::rand_like(%x)", ones({kDraws}))[0]);
  checkIndependent(first, uniform(4)[0]);
  for (const size_t lag : {1, 2, 16, 4096}) checkIndependent(first, std::span(first).subspan(lag));
}

TEST_CASE("a seed gives the same numbers for any number of threads, and on the interpreter") {
  const int usual = omp_get_max_threads();
  const auto seeded = [](int threads, int64_t count, const FusionCompiler& compiler) {
    omp_set_num_threads(threads);
    setSeed(5);
    return draw("aten::rand_like(%x)", ones({count}), compiler);
  };
  CHECK((seeded(1, kDraws, {}) == seeded(3, kDraws, {})));
  CHECK((seeded(1, 100, {}) == seeded(1, 100, interpreting())));
  omp_set_num_threads(usual);
}

TEST_CASE("each step of a loop draws anew, and a cut does not change what was drawn") {
  const Graph graph = Graph::parse(R"(graph(%x : Tensor):
    %true : bool = prim::Constant[value=1]()
    %steps : int = prim::Constant[value=50]()
    %half : float = prim::Constant[value=0.5]()
    %u : Tensor = aten::rand_like(%x)
    %low : Tensor = aten::lt(%u, %half)
    %kept : Tensor = aten::masked_select(%u, %low)
    %all : Tensor = prim::Loop(%steps, %true)
      block0(%i : int):
        %v : Tensor = aten::rand_like(%x)
        -> (%true, %v)
    return (%u, %kept, %all))");
  setSeed(6);
  const Tensor x = ones({8}, DType::Float64);
  const std::vector<Tensor> results = getOrCompile(graph, {x})->run({x});
  Values low = valuesOf(results[0]);
  std::erase_if(low, [](double u) { return u >= 0.5; });
  CHECK(valuesOf(results[1]) == low);
  Values all = valuesOf(results[2]);
  std::ranges::sort(all);
  CHECK(all.size() == 400);
  CHECK(std::ranges::adjacent_find(all) == all.end());
}

}  // namespace frit::test
