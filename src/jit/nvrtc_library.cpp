#include "jit/nvrtc_library.h"

#include <dlfcn.h>
#include <glob.h>

#include <cstdlib>

#include "base/error.h"

namespace frit {
namespace {

std::vector<std::string> pathsMatching(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

/// Patterns for the folders to try after the loader's own.
std::vector<std::string> cudaFolders() {
  std::vector<std::string> folders;
  const auto under = [&](const char* variable, const char* rest) {
    const char* root = std::getenv(variable);
    if (root != nullptr && root[0] != 0) folders.push_back(std::string(root) + rest);
  };
  under("CUDA_HOME", "/lib64");
  under("CUDA_PATH", "/lib64");
  // As a Python package, Frit lies beside the wheels.
  if (Dl_info self; dladdr(reinterpret_cast<void*>(&cudaFolders), &self) != 0 && self.dli_fname[0] == '/') {
    const std::string path = self.dli_fname;
    folders.push_back(path.substr(0, path.rfind('/')) + "/../nvidia/*/lib");
  }
  under("VIRTUAL_ENV", "/lib/python*/site-packages/nvidia/*/lib");
  under("CONDA_PREFIX", "/lib/python*/site-packages/nvidia/*/lib");
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

void* openCudaLibrary(const std::string& name) {
  if (void* handle = dlopen(name.c_str(), RTLD_LAZY)) return handle;
  for (const std::string& folder : cudaFolders()) {
    for (const std::string& path : pathsMatching(folder + "/" + name)) {
      // NVRTC opens its built-in headers by name, and does not look beside itself.
      for (const std::string& builtins :
           pathsMatching(path.substr(0, path.rfind('/')) + "/libnvrtc-builtins.so.*")) {
        if (name.starts_with("libnvrtc")) dlopen(builtins.c_str(), RTLD_LAZY);
      }
      if (void* handle = dlopen(path.c_str(), RTLD_LAZY)) return handle;
    }
  }
  return nullptr;
}

}  // namespace

CudaLibrary::CudaLibrary(const std::vector<std::string>& names) {
  std::string tried;
  for (const std::string& name : names) {
    handle_ = openCudaLibrary(name);
    if (handle_ != nullptr) return;
    tried += (tried.empty() ? "" : " or ") + name;
  }
  fail("cannot use CUDA: {} was not found in the loader's path, in $CUDA_HOME or in NVIDIA's wheels", tried);
}

void* CudaLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail("cannot use CUDA: {} is missing; CUDA 12 or later is needed", name);
  return address;
}

std::vector<std::string> toolkitNames(const std::string& name, int driverVersion, int arch) {
  const bool isOld = driverVersion < 13000 || arch < 75;  // CUDA 13 dropped the GPUs before Turing
  return {fmt::format("lib{}.so.{}", name, isOld ? 12 : 13),
          fmt::format("lib{}.so.{}", name, isOld ? 13 : 12)};
}

}  // namespace frit
