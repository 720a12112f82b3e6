// A new size that asks only for a better-tuned kernel runs on one that is there, and gives the same bits.
#include <unistd.h>

#include <cstring>

#include "base/tensor.h"
#include "jit/sandbox.h"
#include "support/tensors.h"

namespace frit {
namespace {

/// Sums of these round in every step, so another order shows in their bits.
Tensor roughValues(const Shape& sizes) { return test::ramp(sizes, DType::Float32, -1.7, 0.0371); }

std::vector<Tensor> twice(const Tensor& x) { return {x, x}; }

Graph transposeAndSoftmax() {
  Graph graph;
  const Value x = graph.input("x");
  const Value turned = graph.call("aten::contiguous", {graph.call("aten::t", {x})});
  graph.output(graph.call("aten::sin", {turned}));
  graph.output(graph.call("aten::softmax", {graph.input("y"), 1}));
  return graph;
}

bool haveSameBits(const std::vector<Tensor>& some, const std::vector<Tensor>& others) {
  return std::ranges::equal(some, others, [](const Tensor& a, const Tensor& b) {
    return a.sizes() == b.sizes() && std::memcmp(a.data(), b.data(), bytesOf(a)) == 0;
  });
}

/// Its compiler stalls for as long as the file "hold" exists, and fails while "fail" does.
struct HeldCompiler : Sandbox {
  HeldCompiler() {
    config.cxx = fakeCompiler("cxx", R"(
for k in $(seq 200); do [ -e "$box/hold" ] && touch "$box/held" && sleep 0.1; done
[ -e "$box/fail" ] && exit 1)");
  }
  void set(const char* file) const { writeNewFile(root.file(file), ""); }
  void clear(const char* file) const { unlink(root.file(file).c_str()); }
};

TEST_CASE("a call at a new size runs while the compiler is held, and then takes the tuned kernels") {
  for (const auto& [first, second] : {std::pair(Shape{16, 200}, Shape{700, 900}), {{700, 900}, {16, 200}}}) {
    const HeldCompiler box;
    const FusionCompiler compiler(box.config);
    const Graph graph = transposeAndSoftmax();
    const auto fusion = compiler.getOrCompile(graph, twice(roughValues(first)));
    const Tensor x = roughValues(second);
    const CountOf compiled("kernels_compiled"), standIns("stand_in_calls");

    box.set("hold");
    const std::vector<Tensor> early = fusion->run(twice(x));
    CHECK(compiled() == 0);
    CHECK(standIns() == 1);
    box.clear("hold");

    compiler.getOrCompile(graph, twice(x));  // it waits
    CHECK(compiled() > 0);
    CHECK(haveSameBits(fusion->run(twice(x)), early));
    CHECK(standIns() == 1);
  }
}

TEST_CASE("calls move to the tuned kernels by themselves, and those reach the disk") {
  const Sandbox box;
  const Tensor small = roughValues({16, 200}), large = roughValues({100, 90});
  const auto fusion = FusionCompiler(box.config).getOrCompile(transposeAndSoftmax(), twice(small));
  const CountOf standIns("stand_in_calls");
  for (int64_t calls = 0; standIns() == calls; ++calls) {
    REQUIRE(calls < 6000);
    fusion->run(twice(large));
    usleep(20000);
  }
  CHECK(standIns() > 0);

  const CountOf runs("compiler_runs"), later("stand_in_calls");
  FusionCompiler(box.config).getOrCompile(transposeAndSoftmax(), twice(small))->run(twice(large));
  CHECK(runs() == 0);
  CHECK(later() == 0);
}

TEST_CASE("a stand-in goes on serving where the compiler fails, and in a forked child") {
  const HeldCompiler box;
  const Tensor large = roughValues({100, 90});
  const auto fusion =
      FusionCompiler(box.config).getOrCompile(transposeAndSoftmax(), twice(roughValues({16, 200})));
  box.set("hold");
  box.set("fail");
  const std::vector<Tensor> early = fusion->run(twice(large));
  // AddressSanitizer's allocator does not survive a fork while another thread is inside it.
  for (int turns = 0; access(box.root.file("held").c_str(), F_OK) != 0; ++turns, usleep(10000))
    REQUIRE(turns < 6000);
  const pid_t child = startChild([&] {
    const CountOf runs("compiler_runs");
    return haveSameBits(fusion->run(twice(large)), early) && runs() == 0;
  });
  box.clear("hold");
  CHECK(childSucceeded(child));
  std::string warning;
  for (int calls = 0; warning.empty() && calls < 6000; ++calls, usleep(20000))
    warning = stderrFrom([&] { CHECK(haveSameBits(fusion->run(twice(large)), early)); });
  CHECK(occurrences(warning, "a slower kernel serves") == 1);
}

TEST_CASE("sums have the same bits whichever sizes came before") {
  Graph graph;
  const Value x = graph.input("x");
  for (const int dim : {0, 1})
    graph.output(graph.call("aten::cumsum", {graph.call("aten::sum", {x * 1.1, Shape{dim}}), 0}));
  const std::vector<Shape> sizes{{9, 5000}, {24, 200},    {30, 40},  {300, 20},
                                 {40, 600}, {1100, 1000}, {3, 70000}};
  const Sandbox box;
  std::vector<std::vector<Tensor>> results;
  const CountOf standIns("stand_in_calls");
  const FusionCompiler compiler(box.config);
  const auto fusion = compiler.getOrCompile(graph, {roughValues(sizes[0])});
  for (const Shape& shape : sizes) results.push_back(fusion->run({roughValues(shape)}));
  CHECK(standIns() > 0);
  for (size_t k = 0; k < sizes.size(); ++k) {
    const Tensor input = roughValues(sizes[k]);
    CHECK(haveSameBits(compiler.getOrCompile(graph, {input})->run({input}), results[k]));
  }
}

}  // namespace
}  // namespace frit
