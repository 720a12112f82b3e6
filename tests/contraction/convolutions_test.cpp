#include <doctest/doctest.h>

#include <cmath>
#include <numeric>

#include "contraction/trial.h"
#include "support/tensors.h"

namespace frit::test {
namespace {

/// Returns how many products it takes.
int addRandomConvolution(Trial& trial) {
  const int64_t groups = trial.between(1, 2), channels = trial.between(5, 6), filters = trial.between(2, 8);
  const Shape taps{trial.between(1, 3), trial.between(1, 4)};
  const Shape stride{trial.between(1, 2), trial.between(1, 3)};
  const Shape padding{trial.between(0, 2), trial.between(0, 2)};
  const Shape dilation{trial.between(1, 2), trial.between(1, 2)};
  const bool transposed = trial.between(0, 4) == 0;
  const Value image =
      trial.scattered({trial.between(1, 2), groups * channels, trial.between(5, 8), trial.between(7, 40)});
  const Value weight = trial.input(transposed ? Shape{groups * channels, filters, taps[0], taps[1]}
                                              : Shape{groups * filters, channels, taps[0], taps[1]});
  trial.graph.output(
      trial.graph.call("aten::convolution",
                       {image, weight, std::nullopt, stride, padding, dilation, transposed, {0, 0}, groups}));
  int products = 1;
  for (size_t dim = 0; transposed && dim < 2; ++dim) {
    const int64_t period = stride[dim] / std::gcd(stride[dim], dilation[dim]);
    if (taps[dim] > period && taps[dim] % period != 0) products *= 2;
  }
  return products;
}

/// A 3 by 3 convolution, summed in doubles. It serves sizes for which the interpreter is too slow.
Tensor convolvePlainly(const Tensor& image, const Tensor& weight, const Shape& padding) {
  const int64_t channels = image.sizes()[1], height = image.sizes()[2], width = image.sizes()[3];
  const Shape sizes{image.sizes()[0], weight.sizes()[0], height + 2 * padding[0] - 2,
                    width + 2 * padding[1] - 2};
  const std::vector<double> pixels = valuesOf(image), weights = valuesOf(weight);
  const Tensor result = Tensor::empty(sizes, image.dtype());
  Shape at(4);
  for (int64_t element = 0; element < result.numel(); ++element, advance(at, sizes)) {
    const double* planes = &pixels[at[0] * channels * height * width];
    const double* filter = &weights[at[1] * channels * 9];
    double sum = 0;
    for (int64_t tap = 0; tap < 9; ++tap) {
      const int64_t y = at[2] + tap / 3 - padding[0], x = at[3] + tap % 3 - padding[1];
      if (y < 0 || y >= height || x < 0 || x >= width) continue;
      for (int64_t c = 0; c < channels; ++c)
        sum += planes[(c * height + y) * width + x] * filter[c * 9 + tap];
    }
    writeElement(result.data(), result.dtype(), element,
                 convert(Scalar::ofReal(sum), DType::Float64, result.dtype()));
  }
  return result;
}

/// For a trial whose inputs are an image and a weight.
void checkWinograd(const FusionCompiler& compiler, const Trial& trial, const Shape& padding,
                   const Tolerance& tolerance = {0.0, 0.0}, bool channelsLast = false) {
  INFO(str(trial.inputs[0].sizes()), " with ", str(trial.inputs[1].sizes()), " padded by ", str(padding));
  Graph graph;
  graph.output(
      graph.call("aten::conv2d", {graph.input("x"), graph.input("weight"), std::nullopt, 1, padding}));
  const Tensor expected = convolvePlainly(trial.inputs[0], trial.inputs[1], padding);
  const Shape strides = channelsLast ? denseStrides(expected.sizes(), {4, 1, 3, 2}) : expected.strides();
  const GuardedTensor output(expected.sizes(), strides, expected.dtype());
  const CounterDelta convolutions("cpu::winograd");
  compiler.debugLaunchGraph(graph, trial.inputs, {output.tensor()});
  CHECK(convolutions() == 1);
  CHECK(difference(output.tensor(), expected, tolerance) == "");
  CHECK(output.intact());
}

Trial convolutionTrial(const Shape& image, int64_t filters, DType dtype = DType::Float32) {
  Trial trial(0, dtype);
  trial.input(image);
  trial.input({filters, image[1], 3, 3});
  return trial;
}

}  // namespace

TEST_CASE("convolutions of random sizes and strides agree with the interpreter") {
  forEachToolchain([](const FusionCompiler& compiler, uint64_t seed) {
    const CounterDelta products("cpu::gemm");
    Trial trial(seed);
    int expected = 0;
    for (int count = 0; count < 4; ++count) expected += addRandomConvolution(trial);
    trial.check(compiler);
    CHECK(products() == expected);
  });
}

TEST_CASE("depthwise convolutions and pools agree with the interpreter") {
  for (const int64_t stride : {1, 2}) {
    Trial trial(stride);
    const int64_t channels = trial.between(3, 6);
    const Value image = trial.input({2, channels, trial.between(30, 40), trial.between(45, 70)});
    const Value weight = trial.input({channels, 1, 3, stride == 1 ? 5 : 3});
    trial.graph.output(trial.graph.call("aten::conv2d",
                                        {image, weight, std::nullopt, stride, {1, 3 - stride}, 1, channels}));
    trial.graph.output(trial.graph.call("aten::max_pool2d", {image, 3, 3 - stride, 1}));
    trial.check(FusionCompiler());
  }
}

TEST_CASE("depthwise convolutions with many taps run on their own core") {
  forEachToolchain([](const FusionCompiler& compiler, uint64_t seed) {
    Trial trial(seed, seed % 4 == 1 ? DType::Float64 : seed % 4 == 2 ? DType::BFloat16 : DType::Float32);
    for (const bool transposed : {false, false, true}) {
      const int64_t channels = trial.between(8, 37);
      const Shape stride{transposed ? 1 : trial.between(1, 2), transposed ? 1 : trial.between(1, 3)};
      const Shape padding{trial.between(0, 3), trial.between(0, 4)};
      const Shape dilation{trial.between(1, 2), stride[1] == 3 ? 1 : trial.between(1, 2)};
      const Value image = trial.scattered({trial.between(1, 2), channels, 9, trial.between(14, 20)});
      const Value weight = trial.scattered({channels, 1, 3, trial.between(4, 5)});
      trial.graph.output(trial.graph.call(
          "aten::convolution",
          {image, weight, trial.input({channels}), stride, padding, dilation, transposed, {0, 0}, channels}));
    }
    const CounterDelta convolutions("cpu::depthwise");
    trial.check(compiler);
    CHECK(convolutions() == 3);
  });
}

TEST_CASE("networks with bound weights, whose channels come last, agree with the interpreter") {
  forEachToolchain([](const FusionCompiler& compiler, uint64_t seed) {
    Trial trial(seed);
    int64_t channels = 3;
    Value x = trial.input({trial.between(1, 2), channels, trial.between(11, 13), trial.between(13, 19)});
    const auto layer = [&](int64_t filters, int64_t taps, int64_t stride, int64_t groups,
                           int64_t dilation = 1) {
      x = trial.graph.call(
          "aten::conv2d", {x, trial.weight({filters, channels / groups, taps, taps}), trial.weight({filters}),
                           stride, taps / 2 * dilation, dilation, groups});
      x = trial.graph.call("aten::remainder", {x, 5}) - 2;  // Small integers keep every sum exact.
      channels = filters;
    };
    layer(trial.between(16, 21), 3, 1, 1);
    layer(trial.between(16, 35), 3, 1, 1);
    layer(channels, 5, 1, channels);
    layer(2 * trial.between(33, 45), 1, 1, 1);
    layer(channels, 3, 2, channels);
    layer(2 * trial.between(5, 12), 3, 1, 2, 2);
    layer(channels, 3, 1, channels, 2);
    layer(trial.between(17, 40), 3, 2, 1);
    trial.graph.output(
        trial.graph.call("aten::conv_transpose2d", {x, trial.weight({channels, 9, 3, 3}), std::nullopt, 2}));
    const CounterDelta winograd("cpu::winograd"), depthwise("cpu::depthwise");
    trial.check(compiler);
    CHECK(winograd() == 1);
    CHECK(depthwise() >= 2);
  });
}

TEST_CASE("groups that are narrower than a vector run on the depthwise core") {
  forEachToolchain([](const FusionCompiler& compiler, uint64_t seed) {
    Trial trial(seed);
    const int64_t groups = trial.between(5, 7), channels = 4 * groups;
    const Value image = trial.input({2, trial.between(5, 7), trial.between(9, 21), channels});
    trial.graph.output(trial.graph.call(
        "aten::conv2d",
        {trial.graph.call("aten::permute", {image, {0, 3, 1, 2}}), trial.weight({channels, 4, 3, 3}),
         std::nullopt, trial.between(1, 2), 1, 1, groups}));
    const CounterDelta convolutions("cpu::depthwise");
    trial.check(compiler);
    CHECK(convolutions() == 1);
  });
}

TEST_CASE("a few bound filters for each channel run on the depthwise core") {
  for (const int64_t filters : {2, 3}) {
    Trial trial(filters);
    const int64_t channels = trial.between(9, 20);
    trial.graph.output(trial.graph.call(
        "aten::conv2d", {trial.scattered({2, channels, 9, 13}), trial.weight({filters * channels, 1, 3, 3}),
                         trial.weight({filters * channels}), 4 - filters, 1, 1, channels}));
    const CounterDelta convolutions("cpu::depthwise");
    trial.check(FusionCompiler());
    CHECK(convolutions() == 1);
  }
}

TEST_CASE("a transposed convolution with few channels is still a product") {
  Trial trial(0);
  trial.graph.output(trial.graph.call(
      "aten::conv_transpose2d", {trial.input({1, 20, 6, 7}), trial.weight({20, 16, 2, 2}), std::nullopt, 2}));
  const CounterDelta products("cpu::gemm");
  trial.check(FusionCompiler());
  CHECK(products() == 1);
}

TEST_CASE("explain gives a convolution's method and its reason") {
  const Trial trial = convolutionTrial({1, 16, 12, 12}, 16);
  Graph graph;
  graph.output(graph.call("aten::conv2d", {graph.input("x"), graph.input("weight")}));
  CHECK(getOrCompile(graph, trial.inputs)->explain().find("method  winograd, because") != std::string::npos);
}

TEST_CASE("Winograd convolutions of random sizes are exact on integers") {
  forEachToolchain([](const FusionCompiler& compiler, uint64_t seed) {
    for (uint64_t count = 0; count < 4; ++count) {
      Trial trial(4 * seed + count);
      const int64_t channels = trial.between(16, 35),
                    width = count == 0 ? trial.between(140, 170) : trial.between(9, 30);
      const Shape sizes{count == 0 ? 1 : 2, channels, count == 0 ? 5 : trial.between(9, 15), width};
      trial.input(sizes, contiguousStrides({sizes[0], channels, sizes[2] + 1, width + trial.between(0, 2)}));
      trial.input({trial.between(16, 30), channels, 3, 3});
      checkWinograd(compiler, trial, {trial.between(0, 2), trial.between(0, 2)});
    }
  });
}

TEST_CASE("Winograd convolutions take many channels or tiles, other dtypes and other output strides") {
  const FusionCompiler compiler;
  checkWinograd(compiler, convolutionTrial({3, 131, 7, 7}, 149), {1, 1});
  checkWinograd(compiler, convolutionTrial({2, 19, 30, 33}, 50), {1, 1});
  checkWinograd(compiler, convolutionTrial({4, 17, 9, 8}, 19, DType::Float64), {1, 1});
  checkWinograd(compiler, convolutionTrial({4, 17, 9, 8}, 19, DType::Float16), {1, 1});
  checkWinograd(compiler, convolutionTrial({4, 17, 9, 8}, 19), {1, 1}, {0.0, 0.0}, true);
}

TEST_CASE("Winograd convolutions take filters of any strides, and transposed convolutions") {
  for (const Shape& order : {Shape{4, 1, 3, 2}, Shape{3, 4, 1, 2}}) {
    Trial trial(0);
    trial.input({2, 19, 10, 11});
    trial.input({17, 19, 3, 3}, denseStrides({17, 19, 3, 3}, order));
    trial.inputs[0].data<float>()[150] = INFINITY;
    checkWinograd(FusionCompiler(), trial, {0, 1});
  }
  Trial trial(0);
  trial.graph.output(
      trial.graph.call("aten::conv_transpose2d",
                       {trial.input({2, 17, 6, 7}), trial.input({17, 16, 3, 3}), std::nullopt, 1, {0, 1}}));
  const CounterDelta convolutions("cpu::winograd");
  trial.check(FusionCompiler());
  CHECK(convolutions() == 1);
}

TEST_CASE("Winograd convolutions meet the tolerance, and keep infinities and NaN in their windows") {
  const Trial trial = convolutionTrial({2, 128, 12, 11}, 16);
  std::mt19937_64 random(0);
  for (const Tensor& input : trial.inputs) {
    std::normal_distribution<float> normal(0, &input == trial.inputs.data() ? 1.0F : 1.0F / 34);
    for (int64_t k = 0; k < input.numel(); ++k) input.data<float>()[k] = normal(random);
  }
  float* const pixels = trial.inputs[0].data<float>();
  pixels[0] = pixels[300] = INFINITY;
  pixels[302] = -INFINITY;
  pixels[20'000] = NAN;
  checkWinograd(FusionCompiler(), trial, {1, 1}, {});
}

}  // namespace frit::test
