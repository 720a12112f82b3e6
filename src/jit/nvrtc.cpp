#include "jit/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <cstdio>
#include <future>
#include <map>
#include <thread>

#include "base/counters.h"
#include "base/error.h"
#include "jit/nvrtc_library.h"
#include "jit/process.h"

namespace frit {
namespace {

std::string disassembleCubin(const std::string& image) {
  const std::vector<std::string> programs = findPrograms("nvdisasm");
  if (programs.empty()) return "(nvdisasm was not found)\n";
  const ScratchFolder scratch;
  writeNewFile(scratch.file("kernels.cubin"), image);
  return Process({programs[0], "-c", scratch.file("kernels.cubin")}, scratch).wait().output;
}

void checkNvrtc(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail("NVRTC failed with error {}", static_cast<int>(result));
}

}  // namespace

struct DeviceCompiler::Nvrtc {
  CudaLibrary library;
  FRIT_IMPORT(nvrtcVersion);
  FRIT_IMPORT(nvrtcGetNumSupportedArchs);
  FRIT_IMPORT(nvrtcGetSupportedArchs);
  FRIT_IMPORT(nvrtcCreateProgram);
  FRIT_IMPORT(nvrtcDestroyProgram);
  FRIT_IMPORT(nvrtcCompileProgram);
  FRIT_IMPORT(nvrtcGetProgramLogSize);
  FRIT_IMPORT(nvrtcGetProgramLog);
  FRIT_IMPORT(nvrtcGetCUBINSize);
  FRIT_IMPORT(nvrtcGetCUBIN);
  FRIT_IMPORT(nvrtcGetPTXSize);
  FRIT_IMPORT(nvrtcGetPTX);
};

DeviceCompiler::DeviceCompiler(const Config& config, int arch, int driverVersion)
    : nvrtc_(new Nvrtc{CudaLibrary(toolkitNames("nvrtc", driverVersion, arch))}),
      cache_(config.cacheDir),
      debug_(config.debug) {
  int count = 0;
  checkNvrtc(nvrtc_->nvrtcGetNumSupportedArchs(&count));
  std::vector<int> archs(count);  // in ascending order
  checkNvrtc(nvrtc_->nvrtcGetSupportedArchs(archs.data()));
  const auto newer = std::ranges::upper_bound(archs, arch);
  if (newer == archs.begin())
    fail("this NVRTC supports sm_{} and later, but not sm_{}; NVRTC 12 goes back to sm_50", archs.at(0),
         arch);
  target_ = fmt::format("{}_{}", newer[-1] == arch ? "sm" : "compute", newer[-1]);
  options_ = {"--gpu-architecture=" + target_, "--std=c++20", "--fmad=false", "-default-device"};
}

DeviceCompiler::~DeviceCompiler() = default;

std::string DeviceCompiler::describe() const {
  int major = 0;
  int minor = 0;
  checkNvrtc(nvrtc_->nvrtcVersion(&major, &minor));
  return fmt::format("NVRTC {}.{} for {}", major, minor, target_);
}

DeviceCompiler::Output DeviceCompiler::build(const CompileUnit& unit) const {
  const std::string source = sourceOfUnit(unit);
  nvrtcProgram program = nullptr;
  checkNvrtc(nvrtc_->nvrtcCreateProgram(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc_->nvrtcDestroyProgram)> owner(
      &program, nvrtc_->nvrtcDestroyProgram);
  const auto fetch = [&](auto getSize, auto get) {
    size_t size = 0;
    checkNvrtc(getSize(program, &size));
    std::string bytes(size, 0);
    checkNvrtc(get(program, bytes.data()));
    return bytes;
  };
  std::vector<const char*> options;
  for (const std::string& option : options_) options.push_back(option.c_str());
  if (nvrtc_->nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) !=
      NVRTC_SUCCESS) {
    fail("cannot build a kernel with {}\nsource: {}\n{:.16384}", describe(), cache_.keepSource(source, ".cu"),
         fetch(nvrtc_->nvrtcGetProgramLogSize, nvrtc_->nvrtcGetProgramLog).c_str());
  }
  const std::string ptx = fetch(nvrtc_->nvrtcGetPTXSize, nvrtc_->nvrtcGetPTX);
  return {target_.starts_with("sm") ? fetch(nvrtc_->nvrtcGetCUBINSize, nvrtc_->nvrtcGetCUBIN) : ptx, ptx};
}

// The cache keeps no PTX, so this compiles again.
void DeviceCompiler::printForDebugging(const CompileUnit& unit) const {
  const Output output = build(unit);
  std::string report = fmt::format("frit: source\n{}frit: command\nnvrtc {}\nfrit: PTX\n{}",
                                   sourceOfUnit(unit), joinWords(options_), output.ptx.c_str());
  if (target_.starts_with("sm")) report += "frit: disassembly\n" + disassembleCubin(output.image);
  std::fputs(report.c_str(), stderr);
}

// On disk, a kernel's entry is the name of the image that holds it.
std::vector<DeviceCode> DeviceCompiler::compile(const std::vector<KernelSource>& kernels) const {
  const std::vector<KeyedKernel> keyed = keyKernels(kernels, digestOf(describe() + joinWords(options_)));
  if (debug_) printForDebugging(keyed);
  std::vector<DeviceCode> codes;
  std::vector<KeyedKernel> missing;
  std::map<std::string, std::shared_ptr<const std::string>> images;
  for (const KeyedKernel& kernel : keyed) {
    const std::optional<std::string> name = cache_.get(kernel.key);
    if (name && !images.contains(*name)) {
      std::optional<std::string> image = cache_.get(digestOf(*name));
      images[*name] = image ? std::make_shared<const std::string>(std::move(*image)) : nullptr;
    }
    codes.push_back({name ? images[*name] : nullptr, kernel.symbol()});
    codes.back().image ? void(++counter("disk_cache_hits")) : missing.push_back(kernel);
  }

  const std::vector<CompileUnit> units =
      splitIntoUnits(missing, std::max(std::thread::hardware_concurrency(), 1U));
  std::vector<std::future<Output>> builds;
  for (const CompileUnit& unit : units) builds.push_back(std::async([&] { return build(unit); }));
  counter("compiler_runs") += std::ssize(units);
  for (size_t k = 0; k < units.size(); ++k) {
    const auto image = std::make_shared<const std::string>(builds[k].get().image);
    const std::string name = digestOf(*image).hex();
    cache_.put(digestOf(name), *image);
    for (const KeyedKernel& kernel : units[k]) {
      cache_.put(kernel.key, name);
      codes[kernel.source - kernels.data()].image = image;
    }
    counter("kernels_compiled") += std::ssize(units[k]);
  }
  return codes;
}

}  // namespace frit
