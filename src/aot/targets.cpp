#include "aot/targets.h"

#include <algorithm>

#include <functional>
#include "base/error.h"
#include "jit/process.h"

namespace frit::aot {
namespace {

/// For a machine that is not this one: eight shares suit two, four and eight cores, and most have this cache.
constexpr cpu::Machine kTypicalMachine{.threads = 8, .cacheBytes = 1 << 20, .permitsTiles = true};

constexpr std::string_view kHostFamily = kIsArm ? "aarch64" : "x86_64";

constexpr unsigned kEax = 0, kEbx = 1, kEcx = 2, kEdx = 3, kExtended = 0x80000001;
constexpr unsigned kHwcap = 16, kHwcap2 = 26;

bool choosesProcessor(const std::string& flag) {
  return flag.starts_with("-march=") || flag.starts_with("-mcpu=");
}

std::string tripleOf(Command compiler) {
  const ScratchFolder scratch;
  compiler.emplace_back("-dumpmachine");
  const ProcessResult result = Process(compiler, scratch).wait();
  if (!result.failure.empty())
    fail("the compiler {}; check CXX\ncommand: {}\n{}", result.failure, joinWords(compiler), result.output);
  return result.output.substr(0, result.output.find('\n'));
}

/// Packing needs the target's vector width, but none of its instructions.
std::string packingFlags(const Target& target, const std::string& ownFlag, bool isForeign) {
  built::Processor processor;
  if (!isForeign &&
      std::ranges::all_of(target.features, [&](const auto& each) { return processor.has(each); }))
    return ownFlag;
  return fmt::format("-DFRIT_VECTOR_BYTES={}", target.toolchain.target.vectorBytes);
}

}  // namespace

// Those that kernels name, or that a compiler may use unasked. The most telling come first, for the message.
const std::vector<KnownFeature>& knownFeatures(const HostTarget& target) {
  static const std::vector<KnownFeature> x86{{{"__AVX2__"}, {"avx2", 7, 0, kEbx, 5}},
                                             {{"__AVX512F__"}, {"avx512f", 7, 0, kEbx, 16}},
                                             {{"__AVX512DQ__"}, {"avx512dq", 7, 0, kEbx, 17}},
                                             {{"__AVX512CD__"}, {"avx512cd", 7, 0, kEbx, 28}},
                                             {{"__AVX512BW__"}, {"avx512bw", 7, 0, kEbx, 30}},
                                             {{"__AVX512VL__"}, {"avx512vl", 7, 0, kEbx, 31}},
                                             {{"__AVX512IFMA__"}, {"avx512ifma", 7, 0, kEbx, 21}},
                                             {{"__AVX512ER__"}, {"avx512er", 7, 0, kEbx, 27}},
                                             {{"__AVX512VBMI__"}, {"avx512vbmi", 7, 0, kEcx, 1}},
                                             {{"__AVX512VBMI2__"}, {"avx512vbmi2", 7, 0, kEcx, 6}},
                                             {{"__AVX512VNNI__"}, {"avx512vnni", 7, 0, kEcx, 11}},
                                             {{"__AVX512BITALG__"}, {"avx512bitalg", 7, 0, kEcx, 12}},
                                             {{"__AVX512VPOPCNTDQ__"}, {"avx512vpopcntdq", 7, 0, kEcx, 14}},
                                             {{"__AVX512FP16__"}, {"avx512fp16", 7, 0, kEdx, 23}},
                                             {{"__AMX_BF16__", "__AMXBF16__"}, {"amx-bf16", 7, 0, kEdx, 22}},
                                             {{"__AMX_TILE__", "__AMXTILE__"}, {"amx-tile", 7, 0, kEdx, 24}},
                                             {{"__AMX_INT8__", "__AMXINT8__"}, {"amx-int8", 7, 0, kEdx, 25}},
                                             {{"__BMI__"}, {"bmi", 7, 0, kEbx, 3}},
                                             {{"__BMI2__"}, {"bmi2", 7, 0, kEbx, 8}},
                                             {{"__GFNI__"}, {"gfni", 7, 0, kEcx, 8}},
                                             {{"__AVXVNNI__"}, {"avxvnni", 7, 1, kEax, 4}},
                                             {{"__AVX512BF16__"}, {"avx512bf16", 7, 1, kEax, 5}},
                                             {{"__AVX__"}, {"avx", 1, 0, kEcx, 28}},
                                             {{"__FMA__"}, {"fma", 1, 0, kEcx, 12}},
                                             {{"__F16C__"}, {"f16c", 1, 0, kEcx, 29}},
                                             {{"__SSE3__"}, {"sse3", 1, 0, kEcx, 0}},
                                             {{"__SSSE3__"}, {"ssse3", 1, 0, kEcx, 9}},
                                             {{"__SSE4_1__"}, {"sse4.1", 1, 0, kEcx, 19}},
                                             {{"__SSE4_2__"}, {"sse4.2", 1, 0, kEcx, 20}},
                                             {{"__MOVBE__"}, {"movbe", 1, 0, kEcx, 22}},
                                             {{"__POPCNT__"}, {"popcnt", 1, 0, kEcx, 23}},
                                             {{"__SSE2__"}, {"sse2", 1, 0, kEdx, 26}},
                                             {{"__LZCNT__"}, {"lzcnt", kExtended, 0, kEcx, 5}},
                                             {{"__SSE4A__"}, {"sse4a", kExtended, 0, kEcx, 6}},
                                             {{"__XOP__"}, {"xop", kExtended, 0, kEcx, 11}},
                                             {{"__FMA4__"}, {"fma4", kExtended, 0, kEcx, 16}},
                                             {{"__TBM__"}, {"tbm", kExtended, 0, kEcx, 21}}};
  static const std::vector<KnownFeature> arm{
      {{"__ARM_NEON"}, {"simd", kHwcap, 0, 0, 1}},
      {{"__ARM_FEATURE_ATOMICS"}, {"lse", kHwcap, 0, 0, 8}},
      {{"__ARM_FEATURE_FP16_VECTOR_ARITHMETIC"}, {"fp16", kHwcap, 0, 0, 10}},
      {{"__ARM_FEATURE_QRDMX"}, {"rdma", kHwcap, 0, 0, 12}},
      {{"__ARM_FEATURE_SHA3"}, {"sha3", kHwcap, 0, 0, 17}},
      {{"__ARM_FEATURE_DOTPROD"}, {"dotprod", kHwcap, 0, 0, 20}},
      {{"__ARM_FEATURE_SVE"}, {"sve", kHwcap, 0, 0, 22}},
      {{"__ARM_FEATURE_SVE2"}, {"sve2", kHwcap2, 0, 0, 1}},
      {{"__ARM_FEATURE_MATMUL_INT8"}, {"i8mm", kHwcap2, 0, 0, 13}},
      {{"__ARM_FEATURE_BF16_VECTOR_ARITHMETIC"}, {"bf16", kHwcap2, 0, 0, 14}}};
  return target.has("__aarch64__") ? arm : x86;
}

bool Target::usesTiles() const {
  const auto isTiles = [](const built::Feature& each) {
    return std::string_view(each.name).starts_with("amx");
  };
  return machine.permitsTiles && std::ranges::any_of(features, isTiles);
}

Compilers findCompilers(const Config& config, std::vector<std::string> targetNames) {
  const Command compiler = findCompiler(config.cxx);
  if (compiler.empty()) fail("{}", describeMissingCompiler(config.cxx));
  const std::string triple = tripleOf(compiler);
  const bool isForeign = !triple.starts_with(kHostFamily), isArm = triple.starts_with("aarch64");
  if (!isArm && !triple.starts_with("x86_64"))
    fail("the compiler is for {}, not for x86-64 or AArch64", triple);

  Command flags = splitWords(config.cxxFlags);
  std::erase_if(flags, choosesProcessor);
  Compilers found{.common = compiler,
                  .foreignTriple = isForeign ? triple : "",
                  .host = {.cxx = isForeign ? "" : config.cxx, .cacheDir = config.cacheDir}};
  std::erase_if(found.common, choosesProcessor);
  found.common.insert(found.common.end(), flags.begin(), flags.end());

  if (targetNames.empty()) targetNames = {isArm ? "armv8-a" : "x86-64-v3"};
  const DiskCache cache(config.cacheDir);
  for (const std::string& name : targetNames) {
    const bool isNative = name == "native";
    if (isNative && isForeign)
      fail("--target native: the compiler is for {}, and this machine is not", triple);
    if (std::ranges::count(found.targets, name, &Target::name) > 0) continue;
    const std::string march = isNative ? "" : joinWords({"-march=" + name});
    Target& target = found.targets.emplace_back(
        Target{.name = name, .machine = isNative ? cpu::machine() : kTypicalMachine});
    try {
      target.toolchain =
          probeToolchain(compiler, isNative ? config.cxxFlags : joinWords(flags) + " " + march, cache);
    } catch (const Error& error) {
      fail("--target {}: {}", name, error.what());
    }
    const HostTarget& code = target.toolchain.target;
    for (const auto& [macros, feature] : knownFeatures(code)) {
      if (std::ranges::any_of(macros, [&](const char* macro) { return code.has(macro); }))
        target.features.push_back(feature);
    }
    Command own = splitWords(isNative ? config.cxxFlags : march);
    std::erase_if(own, std::not_fn(choosesProcessor));
    Config packing = found.host;
    packing.cxxFlags = packingFlags(target, joinWords(own), isForeign);
    target.packingCompiler = std::make_unique<HostCompiler>(packing);
    target.packers = std::make_unique<cpu::CompilingSupply>(*target.packingCompiler);
  }
  std::ranges::stable_sort(found.targets, std::greater(), [](const Target& target) {
    return std::pair(target.toolchain.target.vectorBytes, target.features.size());
  });
  return found;
}

}  // namespace frit::aot
