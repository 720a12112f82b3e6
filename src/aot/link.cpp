#include "aot/link.h"

#include <filesystem>
#include <list>
#include <thread>

#include <algorithm>
#include "aot/signals.h"
#include "base/error.h"
#include "jit/process.h"

namespace frit::aot {
namespace {

constexpr size_t kLongestShownOutput = 16384;
constexpr std::chrono::milliseconds kSignalPeriod(50);
constexpr unsigned kMostCompilers = 16;

Command joined(Command command, const Command& more) {
  command.insert(command.end(), more.begin(), more.end());
  return command;
}

/// A compiler at work, with a folder of its own for its messages.
struct Compilation {
  explicit Compilation(Command words) : command(std::move(words)), process(command, scratch) {}

  void finish() {
    while (!process.endsWithin(kSignalPeriod)) SignalsHeld::check();
    const ProcessResult result = process.wait();
    if (result.failure.empty()) return;
    fail("the compiler {}\ncommand: {}\n{}", result.failure, joinWords(command),
         result.output.substr(0, kLongestShownOutput));
  }

  Command command;
  ScratchFolder scratch;
  Process process;
};

}  // namespace

std::string findPlanner(const Compilers& compilers) {
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  const std::filesystem::path path =
      program.parent_path().parent_path() / "lib" / compilers.foreignTriple / "libfrit_planner.a";
  if (!std::filesystem::exists(path))
    fail("a library whose sizes vary holds Frit's planner, but {} is missing; see docs/shipping.md",
         path.string());
  return path;
}

void linkLibrary(const Build& build, const Sources& sources, const std::string& planner,
                 const ScratchFolder& scratch) {
  const Command& common = build.compilers.common;
  std::vector<std::pair<Command, const std::string*>> files;
  for (const auto& [target, text] : sources.kernels) files.emplace_back(target->toolchain.command, &text);
  files.emplace_back(
      joined(common,
             splitWords("-std=c++20 -O2 -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti -w -pipe")),
      &sources.main);

  const std::string& name = build.order.name;
  const std::string library = fmt::format("lib{}.so", name), exports = scratch.file("exports.map");
  writeNewFile(exports,
               fmt::format("{{ global: {0}_open; {0}_run; {0}_error; {0}_close; local: *; }};\n", name));
  Command link =
      joined(common, {"-shared", "-s", "-pthread", "-o", scratch.file(library), "-Xlinker",
                      "--version-script=" + exports, "-Wl,--gc-sections,--as-needed,-soname," + library,
                      "-static-libstdc++", "-static-libgcc"});

  std::list<Compilation> running;
  const size_t cores = std::clamp(std::thread::hardware_concurrency(), 1U, kMostCompilers);
  for (size_t k = 0; k < files.size() + cores; ++k) {
    if (k >= cores) {
      running.front().finish();
      running.pop_front();
      build.order.progress(fmt::format("compiled {} of {} files", k - cores + 1, files.size()));
    }
    if (k >= files.size()) continue;
    const std::string source = scratch.file(fmt::format("{}.cpp", k)),
                      object = scratch.file(fmt::format("{}.o", k));
    writeNewFile(source, *files[k].second);
    running.emplace_back(joined(files[k].first, {"-c", source, "-o", object}));
    link.push_back(object);
  }
  // The planner keeps memory for each thread that has called it, so it must not be unloaded before them.
  if (!planner.empty()) link = joined(link, {planner, "-ldl", "-Wl,-z,nodelete"});
  Compilation(joined(link, {"-lm"})).finish();
}

}  // namespace frit::aot
