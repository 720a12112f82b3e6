// Compiles kernels with the real NVRTC, down to machine code. It needs no GPU.
#include <doctest/doctest.h>

#include <filesystem>

#include "jit/nvrtc.h"
#include "jit/nvrtc_library.h"
#include "runtime/reports/inspect.h"
#include "support/compiled_fixtures.h"
#include "support/kernel_forms.h"
#include "support/tensors.h"

namespace frit::test {
namespace {

using doctest::Contains;

constexpr std::array kArchs{"sm_75", "sm_90"};

/// Compiles the graph's kernels, and returns their text.
std::string compileFor(const char* arch, const Graph& graph, Arguments inputs = {}) {
  static const FusionCompiler compiler;
  return inspect(compiler, graph, inputs, Device::cuda(), arch).source;
}

void compileFixtures(std::vector<Fixture> fixtures) {
  std::erase_if(fixtures, [](const Fixture& fixture) { return fixture.fails; });
  REQUIRE_FALSE(fixtures.empty());
  for (std::span<const Fixture> rest = fixtures; !rest.empty();) {
    const std::span<const Fixture> batch = rest.first(std::min<size_t>(rest.size(), 64));
    rest = rest.subspan(batch.size());
    std::vector<Argument> arguments;
    for (const Fixture& fixture : batch) {
      for (const FixtureInput& input : fixture.inputs)
        arguments.push_back(std::visit([](auto value) { return Argument(value); }, input));
    }
    for (const char* arch : kArchs)
      CHECK_NOTHROW(compileFor(arch, Graph::parse(graphText(batch)), arguments));
  }
}

KernelSource kernelWithBody(const std::string& body) {
  return {.text = "extern \"C\" __global__ void FRIT_KERNEL(int* p) { " + body + " }"};
}

}  // namespace

TEST_CASE("each form of kernel compiles") {
  for (const KernelForm& form : kernelForms()) {
    for (const char* arch : kArchs)
      CHECK(compileFor(arch, form.graph, form.inputs).find(form.mark) != std::string::npos);
  }
}

TEST_CASE("sorts, random numbers and loops compile") {
  for (const char* arch : kArchs) {
    for (const DType dtype : {DType::Float32, DType::Float64, DType::Int32, DType::Int64})
      CHECK(compileFor(arch, graphOfOp("aten::msort", 1), {ramp({3, 5}, dtype)}).find("mergeRuns") !=
            std::string::npos);
    const Graph loop = Graph::parse(R"(graph(%x : Tensor, %steps : int):
      %true : bool = prim::Constant[value=1]()
      %y : Tensor = prim::Loop(%steps, %true, %x)
        block0(%step : int, %now : Tensor):
          %noise : Tensor = aten::randn_like(%now)
          %next : Tensor = aten::add(%now, %noise)
          -> (%true, %next)
      return (%y))");
    CHECK(compileFor(arch, loop, {ramp({8}), 3}).find("log(") != std::string::npos);
  }
}

TEST_CASE("the workloads compile") {
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator(FRIT_SOURCE_DIR "/tools/bench/graphs")) {
    CHECK(compileFor("sm_90", Graph::load(file.path())).find("__global__") != std::string::npos);
    ++count;
  }
  CHECK(count >= 19);
}

TEST_CASE("a sample of the fixtures compiles") { compileFixtures(spreadOfFixtures(40)); }

TEST_CASE("all fixtures compile" * doctest::skip()) {
  for (const std::string& family : cudaFixtureFamilies()) {
    SUBCASE(family.c_str()) { compileFixtures(loadFixtures(family)); }
  }
}

TEST_CASE("a known GPU gets a CUBIN, and a newer one PTX") {
  const auto imageFor = [](int arch) {
    return *DeviceCompiler(Config::fromEnv(), arch, 13000).compile({kernelWithBody("*p = 1;")})[0].image;
  };
  CHECK(imageFor(90).starts_with("\177ELF"));
  CHECK(imageFor(990).find(".target sm_") != std::string::npos);
}

TEST_CASE("what cannot be compiled or loaded is an error that names the cause") {
  const Graph graph = graphOfOp("aten::neg", 1);
  CHECK_THROWS_WITH_AS(compileFor("hopper", graph, {ramp({2})}), Contains("'hopper' is not an architecture"),
                       Error);
  CHECK_THROWS_WITH_AS(compileFor("sm_30", graph, {ramp({2})}), Contains("and later, but not sm_30"), Error);
  CHECK_THROWS_WITH_AS(CudaLibrary(toolkitNames("absent", 13000, 90)),
                       Contains("libabsent.so.13 or libabsent.so.12 was not found"), Error);
  const TemporaryFolder cache;
  CHECK_THROWS_WITH_AS(DeviceCompiler(cache.config(), 90, 13000).compile({kernelWithBody("*p = missing;")}),
                       Contains("\"missing\" is undefined"), Error);
}

TEST_CASE("without a GPU, CUDA tensors are refused and the CPU works") {
  const Tensor x = ramp({2});
  if (!FusionCompiler().canCompileOnCUDA())
    CHECK_THROWS_WITH_AS(x.to(Device::cuda()), Contains("CUDA"), Error);
  CHECK(valuesOf(getOrCompile(graphOfOp("aten::neg", 1), {x})->run({x})[0]) == std::vector<double>{0, -1});
}

}  // namespace frit::test
