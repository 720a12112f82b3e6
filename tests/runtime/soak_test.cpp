// Crowds and long runs. The long one is skipped unless `make soak` asks for it.
#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "support/tensors.h"

namespace frit::test {
namespace {

namespace fs = std::filesystem;

/// Whether x * x + amount comes out right for a new graph. Each amount has a kernel of its own.
bool addsRightly(const FusionCompiler& compiler, int amount, const Tensor& x) {
  Graph graph;
  const Value input = graph.input("x");
  graph.output(input * input + static_cast<double>(amount));
  std::vector<double> expected = valuesOf(x);
  for (double& value : expected) value = value * value + amount;
  return valuesOf(compiler.getOrCompile(graph, {x})->run({x})[0]) == expected;
}

int64_t entriesUnder(const std::string& folder) {
  return fs::exists(folder) ? std::distance(fs::directory_iterator(folder), {}) : 0;
}

bool sixteenThreadsAgree(const Config& config) {
  const FusionCompiler compiler(config);
  std::atomic<int> right = 0;
  std::vector<std::thread> threads;
  for (int number = 0; number < 16; ++number)
    threads.emplace_back([&, number] { right += addsRightly(compiler, 2 + number % 2, ramp({number + 2})); });
  for (std::thread& thread : threads) thread.join();
  return right == 16;
}

struct Usage {
  explicit Usage(const std::string& cache) {
    std::ifstream maps("/proc/self/maps");
    mappings = std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
    std::ifstream("/proc/self/statm") >> residentBytes >> residentBytes;
    residentBytes *= getpagesize();
    for (const auto& entry : fs::recursive_directory_iterator(cache))
      cacheBytes += entry.is_regular_file() ? static_cast<int64_t>(entry.file_size()) : 0;
  }

  int64_t descriptors = entriesUnder("/proc/self/fd");
  int64_t mappings = 0;
  int64_t residentBytes = 0;
  int64_t cacheBytes = 0;
};

}  // namespace

TEST_CASE("a crowd of processes shares an empty cache, while some are killed in mid-compile") {
  const TemporaryFolder cache;
  const TemporaryFolder temporary;
  const TemporaryFolder scripts;
  Config deadly = cache.config();
  deadly.cxx = scripts.path() + "/cxx";
  std::ofstream(deadly.cxx)
      << "#!/bin/sh\ncase \"$*\" in *' -o '*) kill -9 $PPID; exit;; esac\nexec g++ \"$@\"\n";
  fs::permissions(deadly.cxx, fs::perms::owner_all);
  const auto start = [&](const Config& config) {
    const pid_t child = fork();
    if (child != 0) return child;
    setenv("TMPDIR", temporary.path().c_str(), 1);
    _exit(sixteenThreadsAgree(config) ? 0 : 1);
  };
  const auto statusOf = [](pid_t child) {
    int status = -1;
    waitpid(child, &status, 0);
    return status;
  };

  std::vector<pid_t> children;
  for (int number = 0; number < 16; ++number)
    children.push_back(start(number % 4 == 0 ? deadly : cache.config()));
  for (int number = 0; number < 16; ++number)
    CHECK(statusOf(children[number]) == (number % 4 == 0 ? SIGKILL : 0));

  Config later = cache.config();
  later.cxxFlags += " -DCOMPILES_AGAIN";
  CHECK(statusOf(start(later)) == 0);
  CHECK(entriesUnder(temporary.path()) == 0);
  CHECK(entriesUnder(cache.path() + "/drafts") == 0);
}

TEST_CASE("soak: 100,000 calls with changing shapes and 3,000 graphs stay within bounds" * doctest::skip()) {
  const TemporaryFolder cache;
  const FusionCompiler compiler(cache.config());
  const Tensor data = ramp({1 << 12});
  std::mt19937 random(0);
  const auto runGraphs = [&](int first, int end) {
    for (int amount = first; amount < end; ++amount) {
      for (int call = 0; call < 34; ++call) {
        const int64_t rows = 2 + random() % 30;
        const int64_t width = 2 + random() % 30;
        // Every other call goes to one graph, whose plans are therefore evicted too.
        REQUIRE(
            addsRightly(compiler, call % 2 == 0 ? amount : 2, viewOf(data, {rows, width}, {width + 1, 1})));
      }
    }
    const Usage usage(cache.path());
    MESSAGE((end - 2), " graphs: ", (usage.residentBytes >> 20), " MiB resident, ", usage.mappings,
            " mappings, ", usage.descriptors, " descriptors, ", (usage.cacheBytes >> 20), " MiB on disk");
    return usage;
  };
  const Usage full = runGraphs(2, 1502);  // All caches in memory are full by then.
  const Usage last = runGraphs(1502, 3002);
  CHECK(last.residentBytes <= full.residentBytes * 11 / 10);
  CHECK(last.mappings <= full.mappings + 32);
  CHECK(last.descriptors == full.descriptors);
  CHECK(last.cacheBytes <= 256 << 20);
}

}  // namespace frit::test
