// Contexts, streams, memory and errors.
#include <algorithm>
#include <thread>

#include "backend/cuda/backend.h"
#include "cuda/device.h"
#include "support/manual.h"

namespace frit::test {
namespace {

using doctest::Contains;
using Values = std::vector<double>;

CUcontext currentContext() {
  CUcontext context = nullptr;
  cuda::driver().cuCtxGetCurrent(&context);
  return context;
}

/// Two kernels, with a workspace between them.
Graph centreColumns() {
  Graph graph;
  const Value x = graph.input("x");
  const Value sums = graph.call("aten::sum", {x, std::vector{0}});
  graph.output(x - graph.call("aten::flip", {sums, std::vector{0}}));
  return graph;
}

}  // namespace

TEST_CASE("the manual's example runs") {
  checkExamples("docs/cuda.md", "tests/cuda/runtime_test.cpp");
  const Graph graph = centreColumns();
  const Tensor host = ramp({2, 2});
  void* stream = nullptr;

  frit::Tensor x = host.to(frit::Device::cuda());  // or Tensor::wrap on device memory
  frit::Tensor y = frit::Tensor::empty(x.sizes(), x.dtype(), x.device());
  auto fusion = frit::getOrCompile(graph, {x}, {y});  // the tensors choose the device
  fusion->launch({x}, {y}, stream);                   // queues the work on a cudaStream_t
  frit::Tensor result = y.to(frit::Device::cpu());    // waits for it
  CHECK(valuesOf(result) == Values{-4, -1, -2, 1});
}

TEST_CASE("tensors keep their strides and values on the way there and back") {
  const Tensor base = ramp({40});
  for (const Tensor& tensor :
       {base, viewOf(base, {3, 4}, {1, 9}), viewOf(base, {5}, {-2}, 20), ramp({0, 3}), ramp({})}) {
    const Tensor onGpu = tensor.to(Device::cuda());
    CHECK(onGpu.device() == Device::cuda());
    CHECK(onGpu.strides() == tensor.strides());
    CHECK(valuesOnGpu(onGpu) == valuesOf(tensor));
  }
  CHECK(FusionCompiler().canCompileOnCUDA());
}

TEST_CASE("new sizes, new floats and a warm disk cache compile nothing") {
  const TemporaryFolder cache;
  Graph graph;
  const Value x = graph.input("x");
  graph.output(x * graph.floatInput("scale"));
  const auto scaled = [&](const FusionCompiler& compiler, int64_t size, double scale) {
    const Tensor input = ramp({size}).to(Device::cuda());
    return valuesOnGpu(compiler.getOrCompile(graph, {input, scale})->run({input, scale})[0]);
  };
  const CounterDelta runs("compiler_runs");
  const CounterDelta hits("disk_cache_hits");
  const FusionCompiler compiler(cache.config());
  CHECK(scaled(compiler, 8, 2) == valuesOf(ramp({8}, DType::Float32, 0, 2)));
  CHECK(scaled(compiler, 1001, 0.5) == valuesOf(ramp({1001}, DType::Float32, 0, 0.5)));
  CHECK(hits() == 0);
  CHECK(scaled(FusionCompiler(cache.config()), 6, 3) == Values{0, 3, 6, 9, 12, 15});
  CHECK(hits() == 1);
  CHECK(runs() == 1);
}

TEST_CASE("bound constants may be on the host or on the GPU") {
  for (const Device home : {Device::cpu(), Device::cuda()}) {
    Graph graph;
    const Value x = graph.input("x");
    graph.output(x + graph.input("weight") * 2.0);
    graph.bind("weight", ramp({3}).to(home));
    const Tensor input = ramp({2, 3}).to(Device::cuda());
    CHECK(valuesOnGpu(FusionCompiler().getOrCompile(graph, {input})->run({input})[0]) ==
          Values{0, 3, 6, 3, 6, 9});
  }
}

TEST_CASE("any thread can launch, and keeps the context that it had") {
  const Tensor input = ramp({2, 2}).to(Device::cuda());
  const auto fusion = FusionCompiler().getOrCompile(centreColumns(), {input});
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 3; ++thread) {
    threads.emplace_back([&] {
      for (int call = 0; call < 10; ++call)
        CHECK(valuesOnGpu(fusion->run({input})[0]) == Values{-4, -1, -2, 1});
      CHECK(currentContext() == nullptr);
    });
  }
}

TEST_CASE("each GPU gets kernels of its own, and tensors must agree on one") {
  const int count = cuda::driver().deviceCount;
  const cuda::Gpu::Scope callers(cuda::Gpu::at(0));
  CUcontext before = currentContext();
  const FusionCompiler compiler;
  // The emulator's second GPU is newer than its NVRTC and has no memory pools. Its third needs NVRTC 12.
  for (int index = 0; index < count; ++index) {
    const Tensor input = ramp({2, 2}).to(Device::cuda()).to(Device::cuda(index));
    const Tensor output = compiler.getOrCompile(centreColumns(), {input})->run({input})[0];
    CHECK(output.device() == Device::cuda(index));
    CHECK(valuesOnGpu(output) == Values{-4, -1, -2, 1});
    CHECK(currentContext() == before);
  }
  const Tensor other = count > 1 ? ramp({2}).to(Device::cuda(1)) : ramp({2});
  CHECK_THROWS_WITH_AS(
      compiler.getOrCompile(graphOfOp("aten::add", 2), {ramp({2}).to(Device::cuda()), other}),
      Contains("but the graph is compiled for cuda:0"), Error);
  CHECK_THROWS_WITH_AS(ramp({2}).to(Device::cuda(count)), Contains("the driver has"), Error);
}

TEST_CASE("the oldest GPU takes a kernel with a table of parameters") {
  const Device oldest = Device::cuda(cuda::driver().deviceCount - 1);
  const std::vector<KernelForm> forms = kernelForms();
  const auto form = std::ranges::find_if(forms, [](const KernelForm& each) {
    return std::string(each.mark).find("table") != std::string::npos;
  });
  REQUIRE(form != forms.end());
  checkOnGpu(form->graph, form->inputs, {}, oldest);
}

TEST_CASE("a warm launch can be captured in a CUDA graph") {
  const Tensor input = ramp({2, 2}).to(Device::cuda());
  const Tensor output = ramp({2, 2}).to(Device::cuda());
  const auto fusion = FusionCompiler().getOrCompile(centreColumns(), {input}, {output});

  const UserStream stream;
  CUgraphExec graph = stream.capture([&] { fusion->launch({input}, {output}, stream); });
  CHECK(valuesOnGpu(output) == Values{0, 1, 2, 3});
  stream.replay(graph);
  CHECK(valuesOnGpu(output) == Values{-4, -1, -2, 1});
}

TEST_CASE("results from before a capture can be released during it, and their memory comes back") {
  const Tensor input = ramp({2, 2}).to(Device::cuda());
  const Tensor output = ramp({2, 2}).to(Device::cuda());
  const auto fusion = FusionCompiler().getOrCompile(centreColumns(), {input}, {output});
  const UserStream stream;
  const UserStream other;
  std::vector<Tensor> results;
  for (void* origin : std::array<void*, 3>{stream, other, nullptr})
    results.push_back(fusion->run({input}, origin)[0]);
  [[maybe_unused]] const void* first = results[0].data();
  stream.replay(stream.capture([&] {
    results.clear();
    fusion->launch({input}, {output}, stream);
  }));
  CHECK(valuesOnGpu(output) == Values{-4, -1, -2, 1});
#ifndef FRIT_REAL_GPU
  cuda::synchronize(0);  // the emulator then gives out the first gap that fits
  while (results.size() < 1000 && (results.empty() || results.back().data() < first))
    results.push_back(Tensor::empty({4}, DType::Float32, Device::cuda()));
  CHECK(results.back().data() == first);
#endif
}

TEST_CASE("constants are folded after the work that writes their weights, on any stream") {
  const Tensor input = ramp({2, 2}).to(Device::cuda());
  const Tensor weight = ramp({2, 2}).to(Device::cuda());
  const FusionCompiler compiler;
  Graph graph;
  const Value x = graph.input("x");
  graph.output(x + graph.input("weight") * 2.0);
  graph.bind("weight", weight);
  const auto writer = compiler.getOrCompile(centreColumns(), {input}, {weight});
  const UserStream stream;
  writer->launch({input}, {weight}, stream);
  CHECK(valuesOnGpu(compiler.getOrCompile(graph, {input})->run({input}, stream)[0]) == Values{-8, -1, -2, 5});
}

TEST_CASE("a CPU tensor of rank 0 can be read beside tensors on a GPU") {
  const FusionCompiler compiler;
  const Tensor x = ramp({3}, DType::Int64).to(Device::cuda());
  const auto product = [&](const Tensor& scalar) {
    return valuesOnGpu(compiler.getOrCompile(graphOfOp("aten::mul", 2), {scalar, x})->run({scalar, x})[0]);
  };
  for (const double value : {-3.0, 0x1p40})
    CHECK(product(ramp({}, DType::Int64, value)) == Values{0, value, 2 * value});
  CHECK(product(ramp({}, DType::Float16, 0.5)) == Values{0, 0.5, 1});
  CHECK_THROWS_WITH_AS(
      compiler.getOrCompile(graphOfOp("aten::add_", 2), {ramp({}), ramp({}).to(Device::cuda())}),
      Contains("is written, and is on cpu"), Error);
}

TEST_CASE("a call for a framework takes all its memory from that") {
  const Tensor input = ramp({3}, DType::Float32, 0, -1).to(Device::cuda());
  const auto fusion = FusionCompiler().getOrCompile(graphOfOp("aten::msort", 1), {input});
  std::vector<Tensor> lent;
  const cuda::Allocator lend = [&](int64_t bytes, int index) {
    lent.push_back(Tensor::empty({bytes}, DType::UInt8, Device::cuda(index)));
    return std::shared_ptr<void>(lent.back().data(), [](void*) {});
  };
  std::vector<Tensor> results;
  cuda::callForFramework(lend, [&] { results = fusion->run({input}); });
  CHECK(valuesOnGpu(results[0]) == Values{-2, -1, 0});
  CHECK(valuesOnGpu(fusion->run({input})[0]) == Values{-2, -1, 0});
  REQUIRE(lent.size() == 2);  // the result and the workspace of the first call
  CHECK(lent[0].data() == results[0].data());
}

TEST_CASE("a call for a framework throws its own failed check, and can still be captured") {
  const Tensor table = ramp({3, 2}).to(Device::cuda());
  const Tensor rows = ramp({3, 2}, DType::Float32, 9).to(Device::cuda());
  const Tensor good = ramp({3}, DType::Int64).to(Device::cuda());
  const Tensor bad = ramp({3}, DType::Int64, 1).to(Device::cuda());
  const auto embed = FusionCompiler().getOrCompile(graphOfOp("aten::embedding", 2), {table, good}, {rows});
  const UserStream stream;
  const auto call = [&](const Tensor& indices) {
    cuda::callForFramework(nullptr, [&] { embed->launch({table, indices}, {rows}, stream); });
  };
  CHECK_THROWS_WITH_AS(call(bad), Contains("aten::embedding"), Error);
  stream.replay(stream.capture([&] { call(good); }));
  CHECK(valuesOnGpu(rows) == Values{0, 1, 2, 3, 4, 5});
}

TEST_CASE("a failed check is reported once, by the next call that waits") {
  const FusionCompiler compiler;
  const Tensor table = ramp({3, 2}).to(Device::cuda());
  const auto integers = [](double start) { return ramp({3}, DType::Int64, start).to(Device::cuda()); };
  const std::vector<Tensor> zeroToTwo{integers(0), integers(0)};
  const std::vector<Tensor> tooLow{table, integers(-1)};
  const std::vector<Tensor> tooHigh{table, integers(1)};
  const auto divide = compiler.getOrCompile(graphOfOp("aten::floor_divide", 2), zeroToTwo);
  const auto embed = compiler.getOrCompile(graphOfOp("aten::embedding", 2), tooLow);

  const Tensor quotients = divide->run(zeroToTwo)[0];
  CHECK_THROWS_WITH_AS(quotients.to(Device::cpu()), Contains("division by zero"), Error);
  for (const std::vector<Tensor>& arguments : {tooLow, tooHigh}) {
    const Tensor rows = embed->run(arguments)[0];
    CHECK_THROWS_WITH_AS(rows.to(Device::cpu()), Contains("aten::embedding"), Error);
  }
  CHECK(valuesOnGpu(embed->run({table, zeroToTwo[0]})[0]) == Values{0, 1, 2, 3, 4, 5});
}

TEST_CASE("running out of GPU memory is an error that leaves both devices working") {
  CHECK_THROWS_WITH_AS(Tensor::empty({int64_t{1} << 40}, DType::Float32, Device::cuda()),
                       Contains("out of memory: cannot allocate 4398046511104 bytes on cuda:0"), Error);
  const FusionCompiler compiler;
  const Graph repeat = graphOfOp("aten::repeat", 1, {std::vector<int64_t>{int64_t{1} << 36}});
  const Tensor input = ramp({4}).to(Device::cuda());
  CHECK_THROWS_WITH_AS(compiler.getOrCompile(repeat, {input})->run({input}), Contains("out of memory"),
                       Error);
  for (const Tensor& x : {ramp({2, 2}), ramp({2, 2}).to(Device::cuda())})
    CHECK(valuesOnGpu(compiler.getOrCompile(centreColumns(), {x})->run({x})[0]) == Values{-4, -1, -2, 1});
}

}  // namespace frit::test
