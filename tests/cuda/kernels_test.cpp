// Checks what generated CUDA kernels compute.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/tensor.h"
#include "cuda/device.h"
#include "support/compiled_fixtures.h"
#include "support/random_graph.h"

namespace frit::test {
namespace {

/// Its gaps too, so that a store into one shows.
void copyBack(const Tensor& onGpu, const Tensor& onHost) {
  const ByteSpan span = byteSpan(onHost.sizes(), onHost.strides(), onHost.dtype());
  std::memcpy(static_cast<char*>(onHost.data()) + span.begin,
              static_cast<char*>(onGpu.to(Device::cpu()).data()) + span.begin, span.end - span.begin);
}

void checkRandomCall(const FusionCompiler& compiler, const RandomGraph& graph, const RandomCall& call,
                     uint64_t seed) {
  INFO("seed ", seed, "\n", graph.text);
  std::vector<GuardedTensor> guarded;
  for (const Tensor& input : call.inputs) guarded.push_back(GuardedTensor::copyOf(input));
  for (const Tensor& output : call.outputs) {
    const Shape strides = seed % 4 == 1 ? denseStrides(output.sizes(), output.sizes()) : output.strides();
    guarded.emplace_back(output.sizes(), strides, output.dtype());
  }
  std::vector<Tensor> all;
  for (const GuardedTensor& tensor : guarded) all.push_back(uploadAsItLies(tensor.tensor()));
  const auto firstOutput = all.begin() + std::ssize(call.inputs);
  CHECK_NOTHROW(compiler.debugLaunchGraph(graph.graph, std::vector(all.begin(), firstOutput),
                                          std::vector(firstOutput, all.end())));
  for (size_t k = 0; k < all.size(); ++k) {
    const Tensor& tensor = guarded[k].tensor();
    copyBack(all[k], tensor);
    CHECK(guarded[k].intact());
    const size_t output = k - call.inputs.size();
    CHECK((k < call.inputs.size()
               ? difference(tensor, call.inputsAfter[k], {0.0, 0.0})
               : difference(tensor, call.outputs[output], graph.tolerances[output])) == "");
  }
}

void checkRandomGraph(const FusionCompiler& compiler, uint64_t seed) {
  const RandomGraph graph = randomGraph(seed);
  for (const RandomCall& call : graph.calls) checkRandomCall(compiler, graph, call, seed);
}

/// FRIT_TEST_SEED moves the range of seeds, for longer hunts.
void checkRandomGraphs(uint64_t begin, uint64_t end) {
  const char* text = std::getenv("FRIT_TEST_SEED");
  const FusionCompiler compiler;
  for (uint64_t seed = begin; seed < end; ++seed)
    checkRandomGraph(compiler, seed + (text != nullptr ? std::stoull(text) : 0));
}

void checkFixtures(const std::vector<Fixture>& fixtures) {
  REQUIRE_FALSE(fixtures.empty());
  for (const std::string& fault : compiledFaults(FusionCompiler(), fixtures, Device::cuda()))
    CHECK_MESSAGE(false, fault);
}

/// Part of a tensor on the GPU.
Tensor bytesAt(const Tensor& base, int64_t offset, const Shape& sizes, const Shape& strides) {
  return Tensor::wrap(static_cast<char*>(base.data()) + offset, sizes, strides, DType::UInt8, base.device());
}

}  // namespace

TEST_CASE("each form of kernel agrees with the interpreter") {
  for (const KernelForm& form : kernelForms()) {
    INFO(form.mark, " for ", str(form.inputs[0].sizes()));
    CHECK(checkOnGpu(form.graph, form.inputs, {.relative = 2e-6, .absolute = 0.0}).find(form.mark) !=
          std::string::npos);
  }
}

TEST_CASE("the position along axis 8 does not hide the type i8") {
  const Shape sizes(10, 2);
  Shape backward = contiguousStrides(sizes);
  std::ranges::reverse(backward);
  const Tensor x = wholeNumbers(sizes, DType::Int8);
  checkOnGpu(graphOfOp("aten::add", 2), {x, viewOf(x, sizes, backward)}, {0.0, 0.0});
}

TEST_CASE("random graphs agree with the interpreter") { checkRandomGraphs(0, 20); }
TEST_CASE("many more random graphs agree with the interpreter" * doctest::skip()) {
  checkRandomGraphs(20, 300);
}

TEST_CASE("kernels give PyTorch's results for a sample of the fixtures") {
  checkFixtures(spreadOfFixtures(40));
}

TEST_CASE("kernels give PyTorch's results for all fixtures" * doctest::skip()) {
  for (const std::string& family : cudaFixtureFamilies()) {
    SUBCASE(family.c_str()) { checkFixtures(loadFixtures(family)); }
  }
}

TEST_CASE("offsets past 2^31 get 64-bit indices") {
  constexpr int64_t kStride = (1 << 30) + 16;
  const Tensor memory = Tensor::empty({2 * kStride + 100}, DType::UInt8, Device::cuda());
  const Tensor rows = bytesAt(memory, 0, {3, 100}, {kStride, 1});
  const Tensor values = wholeNumbers({3, 100}, DType::UInt8);
  const FusionCompiler compiler;
  const auto copy = compiler.getOrCompile(graphOfOp("aten::clone", 1), {values.to(Device::cuda())}, {rows});
  copy->launch({values.to(Device::cuda())}, {rows});
  CHECK(copy->source().find("I = i64") != std::string::npos);
  CHECK(valuesOf(bytesAt(memory, 2 * kStride, {100}, {1}).to(Device::cpu())) ==
        valuesOf(viewOf(values, {100}, {1}, 200)));

  const Graph sum = graphOfOp("aten::sum", 1, {std::vector{0}});
  CHECK(valuesOf(compiler.getOrCompile(sum, {rows})->run({rows})[0].to(Device::cpu())) ==
        valuesOf(compiler.getOrCompile(sum, {values})->run({values})[0]));
}

#ifdef FRIT_REAL_GPU  // it would take the emulator many minutes
TEST_CASE("a tensor of more than 2^31 elements is right") {
  constexpr int64_t kCount = (int64_t{1} << 31) + 1001;
  const Tensor host = Tensor::empty({kCount}, DType::UInt8);
  int64_t total = 0;
  for (int64_t k = 0; k < kCount; ++k) total += host.data<uint8_t>()[k] = k % 251;
  Graph graph;
  const Value x = graph.input("x");
  graph.output(x + 1);
  graph.output(graph.call("aten::sum", {x}));
  const Tensor input = host.to(Device::cuda());
  const std::vector<Tensor> outputs = getOrCompile(graph, {input})->run({input});
  CHECK(*outputs[1].to(Device::cpu()).data<int64_t>() == total);
  const Tensor next = outputs[0].to(Device::cpu());
  const uint8_t* elements = next.data<uint8_t>();
  int64_t wrong = 0;
  for (int64_t k = 0; k < kCount; ++k) wrong += elements[k] != k % 251 + 1 ? 1 : 0;
  CHECK(wrong == 0);
}
#endif

}  // namespace frit::test
