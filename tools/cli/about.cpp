// The commands that describe Frit itself: `frit ops`, `frit doctor` and `frit cache`.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <frit/compiler.h>

#include "base/error.h"
#include "commands.h"
#include "jit/disk_cache.h"
#include "lower/registry.h"
#include "runtime/reports/inspect.h"

namespace frit::cli {
namespace {

std::map<OpClass, std::vector<std::string>> opsByClass() {
  std::map<OpClass, std::vector<std::string>> classes;
  for (const OpListing& op : listOps()) classes[op.opClass].push_back(op.name);
  return classes;
}

std::string describeCache(const DiskCache& disk) {
  if (!disk.problem().empty()) return fmt::format("{} is not in use: {}", disk.folder(), disk.problem());
  const CacheUsage usage = disk.usage();
  return fmt::format("{}: {} entries, {} bytes (the limit is {} MiB)", disk.folder(), usage.entries,
                     usage.bytes, disk.limitBytes() >> 20);
}

}  // namespace

void printOps() {
  constexpr size_t kWidth = 100;
  for (const auto& [opClass, ops] : opsByClass()) {
    fmt::print("{} ({})\n", name(opClass), ops.size());
    std::string line = " ";
    for (const std::string& op : ops) {
      if (line.size() + op.size() >= kWidth) fmt::print("{}\n", std::exchange(line, " "));
      line += " " + op;
    }
    fmt::print("{}\n", line);
  }
}

void printOpsAsMarkdown() {
  fmt::print(R"(# Ops

Ops have ATen's names and operands, and give eager PyTorch's [results](numerics.md). An op's in-place form, such as
`aten::relu_`, is supported with it. Those of the class "folded" are evaluated while a graph is planned.

A complex value is a pair of floats along a last dimension, as the `frit::fft_*` ops take it. On CUDA, those and
[most shapes that depend on data](programs.md) are refused by name.

From Python, many more ops decompose into these. An op that is missing is refused by name, and can be added
as a [custom op](tensor-expressions.md#custom-ops).

`frit ops --markdown` prints this page.

| Class | Ops |
|---|---|
)");
  for (const auto& [opClass, ops] : opsByClass())
    fmt::print("| {} | `{}` |\n", name(opClass), fmt::join(ops, "`, `"));
}

void doctor() {
  const DiskCache disk(Config::fromEnv().cacheDir);
  fmt::print("{}cache: {}\n", describeToolchain(FusionCompiler()), describeCache(disk));
}

void cache(bool clear) {
  const DiskCache disk(Config::fromEnv().cacheDir);
  if (!disk.problem().empty()) fail("{}", describeCache(disk));
  if (clear) disk.clear();
  fmt::print("{}\n", describeCache(disk));
}

}  // namespace frit::cli
