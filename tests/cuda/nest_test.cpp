// Hand-scheduled nests, custom ops and overrides on the GPU.
#include "../../tools/tutorial/tutorial.h"
#include "cuda/device.h"

namespace frit::test {
namespace {

Tensor gpuFloats(const std::vector<int64_t>& sizes) {
  return Tensor::empty(sizes, DType::Float32, Device::cuda());
}

TEST_CASE("the tutorial's nest multiplies matrices on the GPU") {
  const te::VarHandle n("n");
  const te::BufHandle a("a", {2, 3}, DType::Float32);
  const te::BufHandle b("b", {3, n}, DType::Float32);
  const te::Tensor c = te::Reduce("c", {2, n}, te::Dot(),
                                  [&](auto i, auto j, auto k) { return a.load(i, k) * b.load(k, j); }, {3});
  const auto kernel = tutorial::onGpu(a, b, c);
  for (const int64_t width : {0, 130}) {
    const Tensor left = ramp({2, 3});
    const Tensor right = ramp({3, width});
    const Tensor product = gpuFloats({2, width});
    kernel->launch({left.to(Device::cuda()), right.to(Device::cuda())}, {product});
    std::vector<double> expected(2 * width);
    for (int64_t k = 0; k < 6 * width; ++k)
      expected[k / 3] +=
          left.data<float>()[k / 3 / width * 3 + k % 3] * right.data<float>()[k % 3 * width + k / 3 % width];
    CHECK(valuesOf(product.to(Device::cpu())) == expected);
  }
  const Tensor onHost = ramp({2, 3});
  CHECK_THROWS_AS(kernel->launch({onHost, onHost}, {gpuFloats({2, 3})}), Error);
}

TEST_CASE("a nest on the GPU takes loops longer than a block, and reports a failed check") {
  const te::VarHandle gain("gain", DType::Float32);
  const te::BufHandle at("at", {1100}, DType::Int32);
  const te::Tensor table =
      te::Compute("table", {97}, [&](auto i) { return te::cast(i, DType::Float32) * gain; });
  const te::Tensor found = te::Compute("found", {1100}, [&](auto i) { return table.load(at.load(i)); });
  te::LoopNest nest({found});
  nest.bindToGpuThreads(nest.getLoopStmtsFor(table)[0], 2);
  nest.bindToGpuThreads(nest.getLoopStmtsFor(found)[0]);
  const auto kernel = nest.compile({at, gain}, Device::cuda());
  const Tensor output = gpuFloats({1100});
  const CounterDelta launched("kernels_launched");
  kernel->launch({ramp({1100}, DType::Int32).to(Device::cuda()), 0.5}, {output});
  CHECK(launched() == 2);
  CHECK(valuesOf(output.to(Device::cpu())) == valuesOf(ramp({1100}, DType::Float32, 0, 0.5)));

  kernel->launch({ramp({1100}, DType::Int32, 1).to(Device::cuda()), 0.5}, {output});
  CHECK_THROWS_WITH_AS(output.to(Device::cpu()), "index out of range", Error);
}

TEST_CASE("the tutorial's custom op is one kernel on the GPU") {
  const CounterDelta launched("kernels_launched");
  checkOnGpu(tutorial::graphWithCustomOp(), {ramp({3, 50})});
  CHECK(launched() == 1);
}

TEST_CASE("einsum on the GPU runs the GPU's override") {
  Graph graph;
  const Value x = graph.input("x");
  graph.output(graph.call("aten::einsum", {"ik,jk", {x, x}}));
  const Tensor input = ramp({2, 3}).to(Device::cuda());
  const CounterDelta onGpu("cuda::einsum");
  const CounterDelta onCpu("cpu::einsum");
  CHECK(valuesOf(getOrCompile(graph, {input})->run({input})[0].to(Device::cpu())) ==
        std::vector<double>{5, 14, 14, 50});
  CHECK(onGpu() == 1);
  CHECK(onCpu() == 0);
}

}  // namespace
}  // namespace frit::test
