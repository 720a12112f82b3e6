// When Frit plans, when it compiles, and when it does neither.
#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "support/tensors.h"

namespace {

thread_local int64_t allocations = 0;

}  // namespace

// The sanitizers bring an allocator of their own.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
extern "C" void* __libc_malloc(size_t size);  // NOLINT(bugprone-reserved-identifier)
extern "C" void* malloc(size_t size) {
  ++allocations;
  return __libc_malloc(size);
}

TEST_CASE("a warm launch allocates nothing") {
  using namespace frit;
  const Tensor gates = test::ramp({1, 16});
  const Tensor bias = test::ramp({16});
  const Tensor cell = test::ramp({1, 4});
  const Tensor hidden = test::ramp({1, 4});
  const Tensor next = test::ramp({1, 4});
  const auto fusion = getOrCompile(test::workloadGraph("lstm_cell"), {gates, gates, bias, cell});
  const int64_t cold = allocations;
  fusion->launch({gates, gates, bias, cell}, {hidden, next});
  const int64_t warm = allocations;
  fusion->launch({gates, gates, bias, cell}, {hidden, next});
  const int64_t after = allocations;
  CHECK(warm > cold);
  CHECK(after == warm);
}
#endif

namespace frit::test {
namespace {

Graph scaled(const std::string& inputName, double factor) {
  Graph graph;
  graph.output(graph.input(inputName) * factor);
  return graph;
}

void runLstm(const FusionCompiler& compiler, int64_t batch, int64_t width) {
  const std::vector<Tensor> inputs{ramp({batch, 4 * width}), ramp({batch, 4 * width}), ramp({4 * width}),
                                   ramp({batch, width})};
  compiler.getOrCompile(workloadGraph("lstm_cell"), inputs)->run(inputs);
}

}  // namespace

TEST_CASE("the same annotated graph gives the same pointer") {
  const FusionCompiler compiler;
  const auto first = compiler.getOrCompile(scaled("x", 2), {ramp({4, 5})});
  CHECK(first == compiler.getOrCompile(scaled("renamed", 2), {ramp({1, 9})}, {ramp({1, 9})}));
  CHECK(first == compiler.getOrCompile(Graph::parse(scaled("x", 2).str()), {ramp({9, 1})}));
  CHECK(first != compiler.getOrCompile(scaled("x", 3), {ramp({4, 5})}));
  CHECK(first != compiler.getOrCompile(scaled("x", 2), {ramp({20})}));
  CHECK(first != compiler.getOrCompile(scaled("x", 2), {ramp({4, 5}, DType::Float64)}));
  CHECK(first != compiler.getOrCompile(scaled("x", 2), {viewOf(ramp({20}), {4, 5}, {1, 4})}));
  setFuserEnabled(false);
  CHECK(first != compiler.getOrCompile(scaled("x", 2), {ramp({4, 5})}));
  setFuserEnabled(true);
}

TEST_CASE("200 shapes run the compiler at most 3 times, and a second compiler object never") {
  const TemporaryFolder cache;
  for (const int64_t limit : {3, 0}) {
    const FusionCompiler compiler(cache.config());
    const CounterDelta runs("compiler_runs");
    for (int64_t batch = 1; batch <= 10; ++batch) {
      for (int64_t width = 1; width <= 20; ++width) runLstm(compiler, batch * batch, width * width);
    }
    CHECK(runs() <= limit);
    CHECK(runs() >= limit / 3);
  }
}

TEST_CASE("threads that ask for one kernel compile it once") {
  const TemporaryFolder cache;
  const FusionCompiler compiler(cache.config());
  const CounterDelta compiled("kernels_compiled");
  std::atomic<int> wrong = 0;
  std::vector<std::thread> threads;
  threads.reserve(16);
  for (int number = 0; number < 16; ++number) {
    threads.emplace_back([&, factor = 2 + number % 2] {
      for (int64_t size = 1; size < 40; ++size) {
        const Tensor x = ramp({size * size * 20});
        const Tensor y = compiler.getOrCompile(scaled("x", factor), {x})->run({x})[0];
        if (valuesOf(y) != valuesOf(ramp(x.sizes(), DType::Float32, 0, factor))) ++wrong;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(wrong == 0);
  CHECK(compiled() == 2);
}

TEST_CASE("a child of fork runs large kernels after its parent has") {
  const Tensor x = ramp({1 << 20});
  const auto fusion = getOrCompile(scaled("x", 2), {x});
  const std::vector<double> expected = valuesOf(fusion->run({x})[0]);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(valuesOf(fusion->run({x})[0]) == expected ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("a child of fork finds no lock held by its parent's callers") {
  const Tensor x = ramp({16});
  const Tensor out = ramp({16});
  const auto fusion = getOrCompile(scaled("x", 2), {x});
  std::jthread caller([&](const std::stop_token& stop) {
    const Tensor own = ramp({16});
    while (!stop.stop_requested()) fusion->launch({x}, {own});
  });
  for (int round = 0; round < 100; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      fusion->launch({x}, {out});
      _exit(out.data<float>()[3] == 6 ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    REQUIRE(status == 0);
  }
}

TEST_CASE("a check that fails in the last thread's share reaches the caller, and ends the call") {
  Graph graph;
  const Value x = graph.input("x");
  const Value total = graph.call("aten::sum", {graph.call("aten::floor_divide", {x, x})});
  graph.output(x + total);
  const int64_t size = 1 << 20;
  const Tensor divisors = ramp({size}, DType::Int32, 1, 0), out = ramp({size}, DType::Int32, 7, 0);
  divisors.data<int32_t>()[size - 1] = 0;
  const auto fusion = getOrCompile(graph, {divisors});
  CHECK_THROWS_WITH_AS(fusion->launch({divisors}, {out}), doctest::Contains("zero"), Error);
  CHECK(valuesOf(out) == std::vector<double>(size, 7));
}

TEST_CASE("a fusion outlives its compiler") {
  const auto fusion = FusionCompiler().getOrCompile(scaled("x", 2), {ramp({3})});
  CHECK(valuesOf(fusion->run({viewOf(ramp({6}), {3}, {2})})[0]) == std::vector<double>{0, 4, 8});
  CHECK(fusion->source().find("2.0f") != std::string::npos);
  CHECK(fusion->explain().find("1 kernel") != std::string::npos);
}

TEST_CASE("FRIT_FUSER wins over setFuserEnabled, and over PYTORCH_TENSOREXPR") {
  setenv("PYTORCH_TENSOREXPR", "0", 1);
  CHECK_FALSE(fuserEnabled());
  setenv("FRIT_FUSER", "1", 1);
  setFuserEnabled(false);
  CHECK(fuserEnabled());
  unsetenv("FRIT_FUSER");
  unsetenv("PYTORCH_TENSOREXPR");
  CHECK_FALSE(fuserEnabled());
  setFuserEnabled(true);
}

}  // namespace frit::test
