// NVRTC, played by g++. An image is a title such as "sm_90 BYTES", a null byte, and a shared library.
#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "machine.h"

struct _nvrtcProgram {
  std::string source;
  std::string log;
  std::string ptx;
  std::string cubin;
};

namespace {

#ifdef FRIT_NVRTC_12
constexpr std::array kArchs{50, 60, 75, 80, 90};
#else
constexpr std::array kArchs{75, 80, 90};
#endif
constexpr const char* kHostCommand =
    "g++ -std=c++20 -w -pipe -shared -fPIC -nostdlib -fvisibility=hidden -fno-exceptions "
    "-fno-stack-protector "
    "-ffp-contract=off -fsanitize=kernel-address --param asan-instrumentation-with-call-threshold=0 "
    "--param asan-stack=0 --param asan-globals=0 -o kernels.so kernels.cpp emulator.so -lm -lc -lgcc";

std::string readAll(FILE* file) {
  emulator::require(file != nullptr, "cannot read a file");
  std::string bytes;
  std::array<char, 4096> piece{};
  while (const size_t count = std::fread(piece.data(), 1, piece.size(), file))
    bytes.append(piece.data(), count);
  std::fclose(file);
  return bytes;
}

const std::string& shimText() {
  static const std::string text = readAll(std::fopen(FRIT_SHIM, "r"));
  return text;
}

/// Changes nothing but the macro that names each kernel.
std::string forHost(std::string source) {
  const std::string definition = "#define FRIT_KERNEL ";
  for (size_t at = 0; (at = source.find(definition, at)) != std::string::npos; ++at) {
    source.insert(source.find('\n', at), ", __VA_ARGS__)");
    source.replace(at, definition.size(), "#define FRIT_KERNEL(...) EMULATED_KERNEL(");
  }
  return shimText() + source;
}

/// The library's bytes. If they are empty, `log` says why.
std::string compileOnHost(const std::string& source, std::string& log) {
  const char* temporary = std::getenv("TMPDIR");
  std::string folder = std::string(temporary != nullptr ? temporary : "/tmp") + "/frit-emulator-XXXXXX";
  Dl_info self;
  emulator::require(mkdtemp(folder.data()) != nullptr && dladdr(emulator::driverAddress(), &self) != 0,
                    "cannot make a folder");
  char* library = realpath(self.dli_fname, nullptr);
  emulator::require(symlink(library, (folder + "/emulator.so").c_str()) == 0, "cannot make a link");
  std::free(library);
  FILE* file = std::fopen((folder + "/kernels.cpp").c_str(), "w");
  std::fputs(source.c_str(), file);
  std::fclose(file);
  const bool built = std::system(("cd '" + folder + "' && " + kHostCommand + " >log 2>&1").c_str()) == 0;
  log = readAll(std::fopen((folder + "/log").c_str(), "r"));
  std::string bytes = built ? readAll(std::fopen((folder + "/kernels.so").c_str(), "r")) : "";
  for (const char* name : {"/emulator.so", "/kernels.cpp", "/kernels.so", "/log", ""})
    std::remove((folder + name).c_str());
  return bytes;
}

nvrtcResult sizeOf(const std::string& bytes, size_t* size) {
  *size = bytes.empty() ? 0 : bytes.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult copyOut(const std::string& bytes, char* to) {
  if (!bytes.empty()) std::memcpy(to, bytes.c_str(), bytes.size() + 1);
  return NVRTC_SUCCESS;
}

}  // namespace

// The version is part of the disk cache's key, so these images never meet a real driver, or another shim.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 0;
  *minor = static_cast<int>(std::hash<std::string>()(shimText() + kHostCommand) % INT32_MAX);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = kArchs.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* archs) {
  std::ranges::copy(kArchs, archs);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int,
                               const char* const*, const char* const*) {
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int, const char* const* options) {
  const std::string target = std::strchr(options[0], '=') + 1;
  const int arch = std::stoi(target.substr(target.find('_') + 1));
  if (std::ranges::count(kArchs, arch) == 0) return NVRTC_ERROR_INVALID_OPTION;
  if (arch < 70 && program->source.find("__grid_constant__") != std::string::npos) {
    program->log = "__grid_constant__ needs sm_70";
    return NVRTC_ERROR_COMPILATION;
  }
  const std::string library = compileOnHost(forHost(program->source), program->log);
  if (library.empty()) return NVRTC_ERROR_COMPILATION;
  const std::string image = target + " " + std::to_string(library.size()) + '\0' + library;
  program->ptx = target.starts_with("sm") ? target : image;
  program->cubin = target.starts_with("sm") ? image : "";
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) { return sizeOf(program->log, size); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return copyOut(program->log, log); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) { return sizeOf(program->ptx, size); }
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) { return copyOut(program->ptx, ptx); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) { return sizeOf(program->cubin, size); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) { return copyOut(program->cubin, cubin); }
