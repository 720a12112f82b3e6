#include "jit/toolchain.h"

#include <gnu/libc-version.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include "../../templates/cpu/isa/processor.h"
#include "base/error.h"
#include "jit/process.h"

namespace frit {
namespace {

/// The first versions with the C++20 and the builtins that kernels use.
constexpr int kOldestGcc = 11;
constexpr int kOldestClang = 13;
/// The minor version of glibc that brought libmvec.
constexpr int kFirstVectorLibrary = 22;

void appendWords(Command& command, const Command& words) {
  command.insert(command.end(), words.begin(), words.end());
}

/// On Arm the features are spelled out, as some compilers refuse "native" or do not know a new processor.
std::string nativeTarget() {
  if (!kIsArm) return "-march=native";
  constexpr unsigned long kDotProduct = 1 << 20;                         // of AT_HWCAP
  constexpr unsigned long kInt8Matrices = 1 << 13, kBFloat16 = 1 << 14;  // of AT_HWCAP2
  if (!(getauxval(AT_HWCAP) & kDotProduct)) return "-march=armv8-a";
  const unsigned long more = getauxval(AT_HWCAP2);
  return fmt::format("-march=armv8.2-a+dotprod{}{}", more & kInt8Matrices ? "+i8mm" : "",
                     more & kBFloat16 ? "+bf16" : "");
}

Command compileFlags(const Command& compiler, const std::string& extraFlags) {
  const Command extra = splitWords(extraFlags);
  Command flags = splitWords(
      "-std=c++20 -O3 -shared -fPIC -ffp-contract=off -fno-math-errno -fno-trapping-math "
      "-fvisibility=hidden -fno-exceptions -fno-rtti -nostdlib -w -pipe");
  // Even before another -march, g++ would keep the features that this one expands to.
  const auto choosesTarget = [](const std::string& flag) {
    return flag.starts_with("-march=") || flag.starts_with("-mcpu=");
  };
  if (std::ranges::none_of(compiler, choosesTarget) && std::ranges::none_of(extra, choosesTarget))
    flags.insert(flags.begin() + 2, nativeTarget());
  appendWords(flags, extra);
  return flags;
}

/// What -march=native stands for on this machine.
std::string describeProcessor() {
  std::ifstream info("/proc/cpuinfo");
  std::string description;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    for (const char* field : {"vendor_id", "cpu family", "model", "flags", "Features", "CPU "}) {
      if (line.starts_with(field)) description += line + '\n';
    }
  }
  return description;
}

/// Changes when a program that the command names is replaced. Every match on PATH counts, because a wrapper
/// such as ccache may stand in front of the compiler under the same name.
std::string describePrograms(const Command& compiler) {
  Command names = compiler;
  names.push_back(compiler[0].substr(compiler[0].rfind('/') + 1));
  std::string description;
  for (const std::string& name : names) {
    for (const std::string& path : findPrograms(name)) {
      struct stat status = {};
      stat(path.c_str(), &status);
      description +=
          fmt::format("{} {} {}.{}\n", path, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    }
  }
  return description;
}

bool isScript(const std::string& program) { return std::ifstream(program).get() == '#'; }

/// Empty if the macro is not defined.
std::string macroValue(const std::string& macros, std::string_view name) {
  const std::string definition = fmt::format("#define {} ", name);
  const size_t found = macros.find(definition);
  if (found == std::string::npos) return "";
  const size_t begin = found + definition.size();
  return macros.substr(begin, macros.find('\n', begin) - begin);
}

/// 0 if the macro is not defined.
int macroNumber(const std::string& macros, std::string_view name) {
  return static_cast<int>(std::strtol(macroValue(macros, name).c_str(), nullptr, 10));
}

/// The compiler's macros, with those of the C library that it links against. Empty if it fails.
std::string listMacros(Command& command, ProcessResult& result) {
  const ScratchFolder scratch;
  const std::string questionPath = scratch.file("question.cpp");
  const std::string answerPath = scratch.file("macros");
  std::ofstream(questionPath) << "#if __has_include(<features.h>)\n#include <features.h>\n#endif\n";
  appendWords(command, {"-dM", "-E", questionPath, "-o", answerPath});
  result = Process(command, scratch).wait();
  const std::string macros = readWholeFile(answerPath);
  return result.failure.empty() && !macroValue(macros, "__VERSION__").empty() ? macros : "";
}

void refuseIfOld(const Command& compiler, const std::string& macros) {
  const int clang = macroNumber(macros, "__clang_major__");
  const int gcc = macroNumber(macros, "__GNUC__");
  if (clang > 0 ? clang >= kOldestClang : gcc == 0 || gcc >= kOldestGcc) return;
  fail("the compiler {} is too old: it is {} {}, and Frit needs g++ {} or clang {}; name a newer one in CXX",
       joinWords(compiler), clang > 0 ? "clang" : "g++", clang > 0 ? clang : gcc, kOldestGcc, kOldestClang);
}

std::string askForMacros(const Command& compiler, Command command) {
  ProcessResult result;
  std::string macros = listMacros(command, result);
  refuseIfOld(compiler, macros);
  if (!macros.empty()) return macros;
  if (result.failure.starts_with("exited")) {  // an old one refuses the flags
    Command bare = compiler;
    ProcessResult ignored;
    refuseIfOld(compiler, listMacros(bare, ignored));
  }
  fail("the compiler {}; check CXX and FRIT_CXXFLAGS\ncommand: {}\n{}",
       result.failure.empty() ? "did not list its macros" : result.failure, joinWords(command),
       result.output);
}

/// The flags that depend on what the compiler turned out to be.
Command flagsSuiting(const std::string& macros) {
  Command flags;
  if (macroValue(macros, "__clang__").empty()) {
    // This pass of g++ 12 crashes on some vectors that are built lane by lane, and no kernel gains from it.
    flags = {"-fno-tree-pre", "-fno-code-hoisting"};
    // On Arm this one moves a register tile's loads to the top of its loop, until the sums spill.
    if (!macroValue(macros, "__aarch64__").empty()) flags.emplace_back("-fno-schedule-insns");
  }
  // A function must be both in the glibc that the compiler links against, and in the one that is running.
  const int running = std::stoi(std::string(gnu_get_libc_version()).substr(2));
  const int glibc = std::min(running, macroNumber(macros, "__GLIBC_MINOR__"));
  if (glibc >= kFirstVectorLibrary && !macroValue(macros, "__x86_64__").empty())
    flags.push_back(fmt::format("-DFRIT_LIBMVEC={}", glibc));
  return flags;
}

HostTarget targetFrom(const std::string& compiler, const std::string& macros) {
  std::string version = macroValue(macros, "__VERSION__");
  std::erase(version, '"');
  HostTarget target{fmt::format("{} ({})", compiler, version), "portable", 16, 16, macros};
  const auto has = [&](auto... names) { return (target.has(names) && ...); };
  if (has("__aarch64__")) {
    target.isa = "neon";
    target.vectorRegisters = 32;
  }
  if (!has("__AVX2__", "__FMA__", "__F16C__")) return target;
  const bool isWide = has("__AVX512F__", "__AVX512BW__", "__AVX512DQ__", "__AVX512VL__");
  target.isa = isWide ? "avx512" : "avx2";
  target.vectorBytes = isWide ? 64 : 32;
  target.vectorRegisters = isWide ? 32 : 16;
  return target;
}

/// Under this key the cache says which toolchain last filled it for this processor and these flags.
Digest latestKey(const std::string& extraFlags, const std::string& processor) {
  return digestOf(fmt::format("latest toolchain\n{}\n{}", extraFlags, processor));
}

/// `record` is three parts: the digest of the question, the compiler's command, and its macros.
void describeFrom(const std::string& record, Toolchain& toolchain) {
  const size_t first = record.find('\0');
  const size_t second = record.find('\0', first + 1);
  const std::string macros = record.substr(second + 1);
  toolchain.target = targetFrom(record.substr(first + 1, second - first - 1), macros);
  toolchain.identity = digestOf(record.substr(0, first) + macros);
}

}  // namespace

Command findCompiler(const std::string& cxx) {
  std::vector<Command> candidates = {{"g++"}, {"clang++"}};
  if (!cxx.empty()) candidates = {findPrograms(cxx).empty() ? splitWords(cxx) : Command{cxx}};
  for (Command& command : candidates) {
    if (command.empty()) continue;
    const std::vector<std::string> programs = findPrograms(command[0]);
    if (programs.empty()) continue;
    command[0] = programs[0];
    return command;
  }
  return {};
}

std::string describeMissingCompiler(const std::string& cxx) {
  return fmt::format("no C++ compiler was found (tried {}); install one or name it in CXX",
                     cxx.empty() ? "g++ and clang++" : cxx);
}

Command Toolchain::commandToBuild(const std::string& sourcePath, const std::string& libraryPath) const {
  Command build = command;
  // -lm brings libmvec. The C library and any sanitizer's runtime are found in the process at load time,
  // which spares the linker from reading them. The -z options halve the mappings that a library takes.
  appendWords(build, {sourcePath, "-o", libraryPath, "-Wl,--as-needed,-z,noseparate-code,-z,norelro", "-lm",
                      "-lgcc"});
  return build;
}

Toolchain probeToolchain(const Command& compiler, const std::string& extraFlags, const DiskCache& cache) {
  Toolchain toolchain = {compiler};
  appendWords(toolchain.command, compileFlags(compiler, extraFlags));
  const std::string processor = describeProcessor();
  const Digest question =
      digestOf(fmt::format("{}\n{}{}{}", joinWords(toolchain.commandToBuild("", "")),
                           describePrograms(compiler), processor, gnu_get_libc_version()));
  // A script may choose another compiler each time, without changing.
  const bool repeatable = !processor.empty() && !isScript(compiler[0]);
  std::optional<std::string> macros = repeatable ? cache.get(question) : std::nullopt;
  if (!macros) {
    macros = askForMacros(compiler, toolchain.command);
    if (repeatable) cache.put(question, *macros);
  }
  const Command suiting = flagsSuiting(*macros);
  toolchain.command.insert(toolchain.command.begin() + std::ssize(compiler), suiting.begin(), suiting.end());
  const std::string record = question.hex() + '\0' + joinWords(compiler) + '\0' + *macros;
  describeFrom(record, toolchain);
  const Digest latest = latestKey(extraFlags, processor);
  if (!processor.empty() && cache.get(latest) != record) cache.put(latest, record);
  return toolchain;
}

std::optional<Toolchain> recallToolchain(const std::string& extraFlags, const DiskCache& cache) {
  const std::optional<std::string> record = cache.get(latestKey(extraFlags, describeProcessor()));
  if (!record) return std::nullopt;
  Toolchain toolchain;
  describeFrom(*record, toolchain);
  return toolchain;
}

bool HostTarget::has(std::string_view macro) const { return !macroValue(macros, macro).empty(); }

}  // namespace frit
