// Which contractions reach cuBLASLt and cuDNN, and what they compute there.
#include <algorithm>
#include <random>

#include "base/shape.h"
#include "cuda/device.h"

namespace frit::test {
namespace {

constexpr Tolerance kExact{0.0, 0.0};

/// How many steps ran in the library, and how many in generated kernels.
using Calls = std::pair<int64_t, int64_t>;

Calls callsFor(const char* library, const Graph& graph, const std::vector<Tensor>& inputs,
               Device device = Device::cuda()) {
  const CounterDelta called(library);
  const CounterDelta launched("kernels_launched");
  checkOnGpu(graph, inputs, kExact, device);
  return {called(), launched()};
}

Calls matmulCalls(const Tensor& left, const Tensor& right, Device device = Device::cuda()) {
  return callsFor("cuda::cublasLt", graphOfOp("aten::matmul", 2), {left, right}, device);
}

struct Window {
  std::vector<int> stride{1, 1}, padding{0, 0}, dilation{1, 1};
  int groups = 1;
};

Calls convolutionCalls(const Tensor& image, const Tensor& filter, const Window& window,
                       Device device = Device::cuda()) {
  const Graph graph =
      graphOfOp(window.stride.size() == 1 ? "aten::conv1d" : "aten::conv2d", 2,
                {std::nullopt, window.stride, window.padding, window.dilation, window.groups});
  return callsFor("cuda::cudnn", graph, {image, filter}, device);
}

/// Two axes of each kind, in any order in memory.
[[maybe_unused]] void checkRandomProducts(unsigned begin, unsigned end) {
  for (unsigned seed = begin; seed < end; ++seed) {
    std::minstd_rand random(seed + 1);
    const auto size = [&](int64_t least) { return least + static_cast<int64_t>(random() / 64 % 3); };
    const auto shuffled = [&](const Shape& sizes) {
      std::vector order{0, 1, 2, 3, 4, 5};
      std::ranges::shuffle(order, random);
      return laidOut(wholeNumbers(sizes), order);
    };
    const Shape shared{size(1), size(1), size(1), size(8)};
    const Tensor left = shuffled({shared[0], shared[1], shared[2], shared[3], size(1), size(8)});
    const Tensor right = shuffled({shared[0], shared[1], shared[2], shared[3], size(1), size(8)});
    Graph graph;
    const Value x = graph.input("x");
    graph.output(graph.call("aten::einsum", {"abjkmn,abjkpq->ampbnq", {x, graph.input("y")}}));
    INFO("seed ", seed);
    CHECK(callsFor("cuda::cublasLt", graph, {left, right}).first == 1);
  }
}

}  // namespace

#if __has_include(<cublasLt.h>)
TEST_CASE("matrix products in any layout go to cuBLASLt") {
  const Tensor left = wholeNumbers({20, 33});
  const Tensor right = wholeNumbers({33, 17});
  for (const std::vector<int>& first : {std::vector{0, 1}, {1, 0}}) {
    for (const std::vector<int>& second : {std::vector{0, 1}, {1, 0}})
      CHECK(matmulCalls(laidOut(left, first), laidOut(right, second)) == Calls{1, 0});
  }
  CHECK(matmulCalls(viewOf(wholeNumbers({900}), {20, 33}, {41, 1}, 3), right) == Calls{1, 0});
  CHECK(matmulCalls(wholeNumbers({3, 20, 33}), right) == Calls{1, 0});
  CHECK(matmulCalls(wholeNumbers({3, 9, 8}, DType::Float64), wholeNumbers({3, 8, 10}, DType::Float64)) ==
        Calls{1, 0});
  // The heads of an attention lie between its rows, so its two batch axes do not merge.
  CHECK(matmulCalls(laidOut(wholeNumbers({2, 3, 9, 8}), {0, 2, 1, 3}), wholeNumbers({2, 3, 8, 10})).first ==
        1);
}

TEST_CASE("a batch of more than 65,535 products takes several calls") {
  // The matrices overlap, so that they are few, and they repeat with a period that does not divide 65,535.
  constexpr int64_t kBatch = 65535 + 4, kPeriod = 7;
  const Tensor numbers = ramp({kBatch + 63});
  for (int64_t k = 0; k < numbers.numel(); ++k)
    static_cast<float*>(numbers.data())[k] = static_cast<float>(k % kPeriod);
  const auto squares = [](const Tensor& x) {
    return FusionCompiler().getOrCompile(graphOfOp("aten::bmm", 2), {x, x})->run({x, x})[0].to(Device::cpu());
  };
  const Tensor expected = squares(viewOf(numbers, {kPeriod, 8, 8}, {1, 8, 1}));
  const CounterDelta called("cuda::cublasLt");
  const Tensor actual = squares(viewOf(numbers, {kBatch, 8, 8}, {1, 8, 1}).to(Device::cuda()));
  CHECK(called() == 2);
  int64_t wrong = 0;
  for (int64_t k = 0; k < kBatch * 64; ++k)
    wrong +=
        static_cast<float*>(actual.data())[k] != static_cast<float*>(expected.data())[k % (kPeriod * 64)];
  CHECK(wrong == 0);
}

TEST_CASE("a factor that is no matrix is copied into one") {
  CHECK(matmulCalls(viewOf(wholeNumbers({200}), {9, 9}, {20, 2}), wholeNumbers({9, 9})) == Calls{1, 1});
  CHECK(matmulCalls(wholeNumbers({9, 9}, DType::Float16),
                    viewOf(wholeNumbers({81}, DType::Float16), {9, 9}, {-9, 1}, 72)) == Calls{1, 2});

  // The projection after an attention sums over the heads and their channels, which lie apart.
  Graph graph;
  const Value rows = graph.call("aten::transpose", {graph.input("heads"), 1, 2});
  graph.output(graph.call("aten::linear", {graph.call("aten::flatten", {rows, 2}), graph.input("weight")}));
  CHECK(callsFor("cuda::cublasLt", graph, {wholeNumbers({2, 3, 11, 8}), wholeNumbers({16, 24})}) ==
        Calls{1, 1});
}

TEST_CASE("convolutions that cuDNN is not given are unfolded for cuBLASLt") {
  const auto calls = [](const Shape& image, const Shape& filter, const std::vector<int>& stride,
                        bool transposed) {
    const std::vector<int> ones(stride.size(), 1);
    const Graph graph =
        graphOfOp("aten::convolution", 2,
                  {std::nullopt, stride, ones, ones, transposed, std::vector<int>(stride.size()), 1});
    return callsFor("cuda::cublasLt", graph, {wholeNumbers(image), wholeNumbers(filter)}).first;
  };
  CHECK(calls({2, 3, 5, 6, 7}, {8, 3, 3, 3, 3}, {1, 2, 1}, false) == 1);
  CHECK(calls({2, 8, 5, 6}, {8, 9, 4, 4}, {2, 2}, true) == 1);
  CHECK(calls({2, 8, 15}, {8, 9, 3}, {2}, true) == 2);  // Results meet two taps, or one.
}

TEST_CASE("products in random layouts go to cuBLASLt") { checkRandomProducts(0, 6); }
TEST_CASE("many more products in random layouts go to cuBLASLt" * doctest::skip()) {
  checkRandomProducts(6, 150);
}

TEST_CASE("one generated kernel is a product's epilogue") {
  for (const DType dtype : {DType::Float32, DType::Float16, DType::BFloat16}) {
    Graph graph;
    const Value x = graph.input("x");
    const Value weight = graph.input("weight");
    graph.output(
        graph.call("aten::relu", {graph.call("aten::linear", {x, weight, graph.input("bias")}) - 200}));
    CHECK(callsFor("cuda::cublasLt", graph,
                   {wholeNumbers({10, 24}, dtype), wholeNumbers({16, 24}, dtype),
                    wholeNumbers({16}, dtype)}) == Calls{1, 1});
  }
}
#endif

TEST_CASE("products that cuBLASLt is not for run as generated kernels") {
  CHECK(callsFor("cuda::cudnn", graphOfOp("aten::matmul", 2),
                 {wholeNumbers({3, 6, 9}), wholeNumbers({3, 9, 7})}) == Calls{0, 1});
  CHECK(matmulCalls(wholeNumbers({2, 33}), wholeNumbers({33, 17})) == Calls{0, 1});
  CHECK(matmulCalls(wholeNumbers({9, 9}, DType::Int32), wholeNumbers({9, 9}, DType::Int32)) == Calls{0, 1});
}

#if __has_include(<cudnn.h>)
TEST_CASE("dense convolutions go to cuDNN") {
  const Tensor image = wholeNumbers({2, 4, 9, 11});
  const Tensor filter = wholeNumbers({6, 4, 3, 3});
  const std::vector channelsLast{0, 2, 3, 1};
  CHECK(convolutionCalls(image, filter, {}).first == 1);
  CHECK(convolutionCalls(image, filter, {.padding = {1, 1}}).first == 1);
  CHECK(convolutionCalls(image, filter, {{2, 3}, {2, 0}, {1, 2}}).first == 1);
  CHECK(convolutionCalls(wholeNumbers({2, 8, 9, 11}), wholeNumbers({6, 8, 1, 1}), {.stride = {2, 2}}).first ==
        1);
  CHECK(convolutionCalls(image, wholeNumbers({6, 2, 3, 2}), {.padding = {1, 1}, .groups = 2}).first == 1);
  CHECK(convolutionCalls(laidOut(image, channelsLast), laidOut(filter, channelsLast), {.padding = {1, 1}})
            .first == 1);
  CHECK(convolutionCalls(wholeNumbers({1, 4, 20}), wholeNumbers({6, 4, 5}), {{2}, {2}, {1}}).first == 1);
  CHECK(convolutionCalls(viewOf(wholeNumbers({800}), image.sizes(), image.strides(), 1), filter, {}).first ==
        1);
  for (const DType dtype : {DType::Float64, DType::Float16, DType::BFloat16})
    CHECK(
        convolutionCalls(wholeNumbers(image.sizes(), dtype), wholeNumbers(filter.sizes(), dtype), {}).first ==
        1);
}

TEST_CASE("cuDNN is given windows whose axes are missing, or easy to mistake for one another") {
  const auto calls = [](const Shape& image, const Shape& filter, const Window& window) {
    return convolutionCalls(wholeNumbers(image), wholeNumbers(filter), window).first;
  };
  CHECK(calls({1, 3, 12, 13}, {6, 3, 7, 7}, {{2, 2}, {3, 3}}) == 1);  // more taps than channels
  CHECK(calls({2, 1, 9, 11}, {8, 1, 3, 3}, {.padding = {1, 1}}) == 1);
  CHECK(calls({2, 4, 9, 11}, {6, 4, 1, 3}, {.padding = {0, 1}}) == 1);
  CHECK(calls({1, 4, 9, 11}, {6, 4, 3, 1}, {{1, 2}, {1, 0}}) == 1);
  CHECK(calls({2, 4, 9, 3}, {6, 4, 3, 2}, {{1, 1}, {1, 0}, {1, 2}}) == 1);  // one result across
  CHECK(calls({1, 4, 9, 11}, {6, 4, 3, 3}, {{2, 2}, {2, 4}, {2, 4}}) == 1);
  CHECK(calls({1, 4, 14, 14}, {6, 4, 3, 3}, {{1, 1}, {12, 12}, {12, 12}}) == 1);
  CHECK(calls({3, 4, 20}, {6, 2, 3}, {{1}, {1}, {2}, 2}) == 1);
}

TEST_CASE("cuDNN's convolutions are right for any window") {
  const CounterDelta called("cuda::cudnn");
  constexpr int kRounds = 16;
  std::minstd_rand random(1);
  const auto pick = [&](int least, int most) {
    return least + static_cast<int>(random() / 64 % (most - least + 1));
  };
  for (int round = 0; round < kRounds; ++round) {
    const Window window{
        {pick(1, 3), pick(1, 3)}, {pick(0, 2), pick(0, 2)}, {pick(1, 2), pick(1, 2)}, pick(1, 2)};
    const int64_t depth = pick(2, 4);
    const std::vector order = pick(0, 1) == 0 ? std::vector{0, 1, 2, 3} : std::vector{0, 2, 3, 1};
    INFO("round ", round);
    convolutionCalls(
        laidOut(wholeNumbers({pick(1, 2), depth * window.groups, pick(5, 8), pick(5, 8)}), order),
        laidOut(wholeNumbers({6, depth, pick(1, 3), pick(1, 3)}), order), window);
  }
  CHECK(called() >= kRounds / 2);
}
#endif

#if __has_include(<cublasLt.h>) && __has_include(<cudnn.h>)
TEST_CASE("the libraries round float32 operands only where the precision permits it") {
  constexpr double kFine = 1 + 0x1p-12;
  const auto firstSum = [](const char* op, const Shape& sizes, DType dtype, Precision precision) {
    Graph graph = graphOfOp(op, 2);
    graph.setPrecision(precision);
    const std::vector inputs{
        ramp(sizes.size() > 2 ? Shape{2, 16, 9, 11} : sizes, dtype, kFine, 0).to(Device::cuda()),
        ramp(sizes, dtype, 1, 0).to(Device::cuda())};
    return valuesOnGpu(getOrCompile(graph, inputs)->run(inputs)[0])[0];
  };
  // Each sum has 64 terms.
  for (const auto& [op, sizes] :
       {std::pair{"aten::matmul", Shape{64, 64}}, {"aten::conv2d", Shape{6, 16, 2, 2}}}) {
    CHECK(firstSum(op, sizes, DType::Float32, Precision::Exact) == 64 * kFine);
    CHECK(firstSum(op, sizes, DType::Float64, Precision::Bf16) == 64 * kFine);
    for (const Precision precision : {Precision::Bf16, Precision::Int8}) {
      const double sum = firstSum(op, sizes, DType::Float32, precision);
#ifdef FRIT_REAL_GPU
      CHECK((sum == 64 || sum == 64 * kFine));  // a library may decline to round
#else
      CHECK(sum == 64);
#endif
    }
  }
}
#endif

TEST_CASE("convolutions that cuDNN is not for run as generated kernels") {
  const Tensor filter = wholeNumbers({6, 4, 3, 3});
  CHECK(convolutionCalls(wholeNumbers({2, 4, 9, 11}), wholeNumbers({4, 1, 3, 3}), {.groups = 4}) ==
        Calls{0, 1});
  CHECK(convolutionCalls(viewOf(wholeNumbers({2, 4, 9, 12}), {2, 4, 9, 11}, {432, 108, 12, 1}), filter,
                         {.padding = {1, 1}}) == Calls{0, 1});
}

#ifndef FRIT_REAL_GPU
TEST_CASE("generated kernels take the place of a library that cannot start") {
  CHECK(matmulCalls(wholeNumbers({20, 33}), wholeNumbers({33, 17}), Device::cuda(1)) == Calls{0, 1});
  CHECK(convolutionCalls(wholeNumbers({2, 4, 9, 11}), wholeNumbers({6, 4, 3, 3}), {.padding = {1, 1}},
                         Device::cuda(1)) == Calls{0, 1});
}
#endif

}  // namespace frit::test
