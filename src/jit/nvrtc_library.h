// Finds NVIDIA's libraries at run time, so that the same binary runs on a machine without them.
#pragma once

#include <string>
#include <vector>

namespace frit {

/// It stays loaded until the process ends.
class CudaLibrary {
 public:
  /// Loads the first of `names` that the loader's path, the toolkit or one of pip's NVIDIA wheels has.
  /// Fails if there is none.
  explicit CudaLibrary(const std::vector<std::string>& names);

  /// Fails if it is missing.
  void* symbol(const char* name) const;

 private:
  void* handle_ = nullptr;
};

/// As libNAME.so.13 and libNAME.so.12, with the one that suits the driver and the GPU first.
std::vector<std::string> toolkitNames(const std::string& name, int driverVersion, int arch);

}  // namespace frit

/// Declares a member that holds the function of that name from the CudaLibrary `library`, an earlier member.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name
#define FRIT_IMPORT(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.symbol(#name))
