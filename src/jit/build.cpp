#include "jit/build.h"

#include <cstdio>

#include "base/counters.h"
#include "base/error.h"

namespace frit {
namespace {

constexpr const char* kSourceName = "kernels.cpp";
constexpr const char* kLibraryName = "kernels.so";
constexpr size_t kLongestQuotedOutput = 16384;

std::string disassemble(std::string_view image) {
  const std::vector<std::string> programs = findPrograms("objdump");
  if (programs.empty()) return "(objdump was not found)\n";
  const ScratchFolder scratch;
  writeNewFile(scratch.file(kLibraryName), image);
  return Process({programs[0], "-M", "intel", "-d", scratch.file(kLibraryName)}, scratch).wait().output;
}

}  // namespace

UnitBuild::UnitBuild(const Toolchain& toolchain, const CompileUnit& unit)
    : unit_(unit), command_(prepare(toolchain)), process_(command_, scratch_) {
  ++counter("compiler_runs");
}

Command UnitBuild::prepare(const Toolchain& toolchain) const {
  writeNewFile(scratch_.file(kSourceName), sourceOfUnit(unit_));
  return toolchain.commandToBuild(scratch_.file(kSourceName), scratch_.file(kLibraryName));
}

BuiltUnit UnitBuild::finish(const DiskCache& cache) {
  const ProcessResult result = process_.wait();
  try {
    if (!result.failure.empty()) fail("the compiler {}", result.failure);
    BuiltUnit built = {readWholeFile(scratch_.file(kLibraryName))};
    built.library = loadSharedLibrary(built.image);
    for (const KeyedKernel& kernel : unit_) symbolIn(built.library, kernel.symbol());
    counter("kernels_compiled") += std::ssize(unit_);
    return built;
  } catch (const Error& error) {
    fail("cannot build a kernel: {}\ncommand: {}\nsource: {}\n{}", error.what(), joinWords(command_),
         cache.keepSource(sourceOfUnit(unit_), ".cpp"), result.output.substr(0, kLongestQuotedOutput));
  }
}

void printUnitForDebugging(const Toolchain& toolchain, const CompileUnit& unit, std::string_view image) {
  const std::string report =
      fmt::format("frit: source\n{}frit: command\n{}\nfrit: disassembly\n{}", sourceOfUnit(unit),
                  joinWords(toolchain.commandToBuild(kSourceName, kLibraryName)), disassemble(image));
  std::fputs(report.c_str(), stderr);
}

}  // namespace frit
