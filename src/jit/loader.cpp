#include "jit/loader.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "jit/files.h"

namespace frit {
namespace {

/// dlopen dies of SIGBUS on a truncated library. Linkers put the section headers last.
bool isWholeLibrary(std::string_view image) {
  Elf64_Ehdr header;
  if (image.size() < sizeof header || !image.starts_with(ELFMAG)) return false;
  std::memcpy(&header, image.data(), sizeof header);
  return header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize <= image.size();
}

/// dlopen answers a path that it has seen with the code that it loaded then, and descriptor numbers recur.
/// Holding them open would run out of them. Instead the path spells the image's digest in steps that lead
/// nowhere, "/" and "./", so that equal paths mean equal code.
std::string pathByContent(const Descriptor& file, const Digest& digest) {
  char process[32] = "self";  // by number where possible: a debugger would read its own "self"
  const ssize_t length = readlink("/proc/self", process, sizeof process);
  std::string path = fmt::format("/proc/{}/fd/", std::string_view(process, length > 0 ? length : 4));
  for (int bit = 0; bit < 64; ++bit) path += (digest.low >> bit & 1) ? "./" : "/";
  return path + std::to_string(file.number());
}

}  // namespace

SharedLibrary loadSharedLibrary(std::string_view image) {
  if (!isWholeLibrary(image)) fail("the library is missing or incomplete");
  const Descriptor file(memfd_create("frit-kernels", MFD_CLOEXEC));
  if (!file || !file.writeAll(image)) fail("cannot hold the library in memory: {}", systemError());
  void* handle = dlopen(pathByContent(file, digestOf(image)).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) fail("cannot load the library: {}", dlerror());
  return {handle, dlclose};
}

std::shared_ptr<void> symbolIn(const SharedLibrary& library, const std::string& name) {
  void* address = dlsym(library.get(), name.c_str());
  if (!address) fail("the library does not export {}", name);
  return {library, address};
}

}  // namespace frit
