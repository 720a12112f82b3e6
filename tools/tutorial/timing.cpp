// Times each step of the tutorial's matrix product beside aten::mm. Usage: tutorial_timing [SIZE]
// With OMP_NUM_THREADS=1 it counts CPU time, which other programs disturb less.
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>

#include "backend/cpu/threads.h"
#include "jit/host_compiler.h"
#include "tutorial.h"

namespace {

double now() {
  timespec time{};
  clock_gettime(frit::cpu::threadCount() == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// The fastest of at least five runs, and of all that fit in a second.
double leastSeconds(const std::function<void()>& run) {
  double least = 1e9;
  double total = 0;
  for (int runs = 0; runs < 5 || total < 1; ++runs) {
    const double start = now();
    run();
    const double seconds = now() - start;
    least = std::min(least, seconds);
    total += seconds;
  }
  return least;
}

void timeSteps(int64_t n) {
  const auto matrix = [&](float value) {
    frit::Tensor tensor = frit::Tensor::empty({n, n}, frit::DType::Float32);
    std::fill_n(tensor.data<float>(), tensor.numel(), value);
    return tensor;
  };
  const frit::Tensor a = matrix(0.5F);
  const frit::Tensor b = matrix(0.25F);
  const frit::Tensor c = matrix(0);
  const auto report = [&](const std::string& name, const auto& kernel) {
    const double seconds = leastSeconds([&] { kernel->launch({a, b}, {c}); });
    fmt::print("{:14}{:9.2f} ms{:8.1f} GFLOP/s\n", name, seconds * 1e3,
               2e-9 * static_cast<double>(n * n * n) / seconds);
  };
  const int64_t width = frit::HostCompiler(frit::Config::fromEnv()).target().vectorBytes == 64 ? 64 : 16;
  for (const tutorial::Step& step : tutorial::matmulSteps(n, width)) report(step.name, step.kernel);
  frit::Graph graph;
  graph.output(graph.call("aten::mm", {graph.input("a"), graph.input("b")}));
  report("aten::mm", frit::getOrCompile(graph, {a, b}, {c}));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    timeSteps(argc > 1 ? std::strtoll(argv[1], nullptr, 10) : 768);
  } catch (const frit::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
