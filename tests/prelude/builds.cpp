#include "prelude/builds.h"

#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "base/error.h"
#include "jit/files.h"

namespace frit::test {
namespace {

struct InstructionSet {
  std::string flags;
  bool runs;
};

std::vector<InstructionSet> instructionSets() {
#ifdef __x86_64__
  return {{"-march=x86-64 -UFRIT_LIBMVEC", true},  // also stands for systems without libmvec
          {"-march=x86-64-v3", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")},
          {"-march=x86-64-v4", __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")}};
#else
  return {{"", true}};
#endif
}

std::vector<ProbeBuild> buildProbes() {
  std::string prelude;
  for (const char* name :
       {"types", "isa/portable", "isa/sse2", "isa/avx2", "isa/avx512", "isa/neon", "isa/stand_in", "simd",
        "arithmetic", "memory", "strided", "math/common", "math/exp", "math/log", "math/tanh", "math/sigmoid",
        "math/erf", "math/gelu", "math/library"}) {
    prelude += readWholeFile(fmt::format("{}/templates/cpu/{}.h", FRIT_SOURCE_DIR, name));
  }
  const std::string folder = FRIT_SOURCE_DIR "/tests/prelude/";
  prelude += readWholeFile(folder + "probe.h");
  const std::vector<KernelSource> sources = {{{prelude}, readWholeFile(folder + "value_probes.inc")},
                                             {{prelude}, readWholeFile(folder + "memory_probes.inc")}};
  std::vector<ProbeBuild> builds;
  for (const char* cxx : {"g++", "clang++"}) {
    for (const auto& [flags, runs] : instructionSets()) {
      const HostCompiler compiler({.cxx = cxx,
                                   .cxxFlags = runs ? flags : flags + " -O0",
                                   .cacheDir = FRIT_BINARY_DIR "/prelude_cache"});
      if (!compiler.available()) continue;
      ProbeBuild build = {fmt::format("{} {}", cxx, flags), compiler.target().vectorBytes,
                          compiler.load(sources)};
      if (!runs) continue;
      for (const LoadedKernel& kernel : build.code) {
        const auto list = reinterpret_cast<const NamedProbe* (*)()>(kernel.get());
        for (const NamedProbe* probe = list(); probe->name != nullptr; ++probe) {
          build.probes[probe->name] = probe->function;
        }
      }
      builds.push_back(std::move(build));
    }
  }
  if (builds.empty()) fail("the prelude tests need g++ or clang++");
  return builds;
}

std::vector<Scalar> specialValues(DType dtype) {
  std::vector<Scalar> values;
  if (!isFloating(dtype)) {
    for (const int64_t value : {0, 1, 2, 3, 31, 32, 63, 64, 128, 255, 32768}) {
      for (const int64_t sign : {1, -1}) values.push_back(convert({sign * value}, DType::Int64, dtype));
    }
    values.insert(values.end(), {lowest(dtype), highest(dtype)});
    return values;
  }
  using Single = std::numeric_limits<float>;
  using Double = std::numeric_limits<double>;
  // Limits of each type; ties of rounding to integers, f16 and bf16; and where exp overflows or vanishes.
  for (const double value : std::initializer_list<double>{0,
                                                          Double::infinity(),
                                                          Double::quiet_NaN(),
                                                          Single::denorm_min(),
                                                          Single::min(),
                                                          Single::max(),
                                                          Double::denorm_min(),
                                                          Double::min(),
                                                          Double::max(),
                                                          0.5,
                                                          1,
                                                          1.5,
                                                          2,
                                                          2.5,
                                                          3,
                                                          0x1p23 - 0.5,
                                                          0x1p52 - 0.5,
                                                          0x1p31,
                                                          0x1p31 - 0.5,
                                                          0x1p63,
                                                          65519,
                                                          65520,
                                                          0x1p-25,
                                                          0x3p-25,
                                                          2049,
                                                          2051,
                                                          257,
                                                          259,
                                                          88.72,
                                                          88.73,
                                                          103.9,
                                                          709.78,
                                                          709.79,
                                                          745.1}) {
    for (const double sign : {1, -1})
      values.push_back(convert(Scalar::ofReal(sign * value), DType::Float64, dtype));
  }
  return values;
}

void writeRandom(Column& column, int64_t index, std::mt19937_64& random) {
  constexpr double kSizes[] = {0.1, 0.5, 1, 2, 7, 110, 760, 70000};
  const uint64_t bits = random();
  const int64_t size = elementSize(column.dtype());
  if (index % 4 == 0) {
    std::memcpy(column.data() + index * size, &bits, size);
  } else {
    const double value = static_cast<double>(static_cast<int64_t>(bits)) * 0x1p-63 * kSizes[random() % 8];
    writeElement(column.data(), column.dtype(), index,
                 convert(Scalar::ofReal(value), DType::Float64, column.dtype()));
  }
}

}  // namespace

const std::vector<ProbeBuild>& probeBuilds() {
  static const std::vector<ProbeBuild> builds = buildProbes();
  return builds;
}

std::string elementName(DType dtype) {
  static const std::map<DType, std::string> names = {
      {DType::Bool, "b8"},     {DType::UInt8, "u8"},   {DType::Int8, "i8"},     {DType::Int16, "i16"},
      {DType::Int32, "i32"},   {DType::Int64, "i64"},  {DType::Float16, "f16"}, {DType::BFloat16, "bf16"},
      {DType::Float32, "f32"}, {DType::Float64, "f64"}};
  return names.at(dtype);
}

std::pair<Column, Column> sampleOperands(DType dtype, int64_t count) {
  std::pair<Column, Column> operands = {{dtype, count}, {dtype, count}};
  auto& [a, b] = operands;
  const std::vector<Scalar> specials = specialValues(dtype);
  int64_t index = 0;
  for (const Scalar second : specials) {
    for (const Scalar first : specials) {
      writeElement(a.data(), dtype, index, first);
      writeElement(b.data(), dtype, index++, second);
    }
  }
  for (std::mt19937_64 random(count); index < count; ++index) {
    writeRandom(a, index, random);
    writeRandom(b, index, random);
  }
  return operands;
}

Column runProbe(const ProbeBuild& build, const std::string& name, Width width, const Column& a,
                const Column& b, DType result) {
  Column results(result, a.count());
  build.find<ValueProbe>(name)(width, a.data(), b.data(), results.data(), a.count());
  return results;
}

bool sameValue(DType dtype, Scalar a, Scalar b) {
  return a == b || (isFloating(dtype) && std::isnan(a.real()) && std::isnan(b.real()));
}

}  // namespace frit::test
