// A private cache and temporary folder for a test, and ways to cause faults in them.
#pragma once

#include <doctest/doctest.h>
#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "base/counters.h"
#include "jit/files.h"
#include "jit/host_compiler.h"

namespace frit {

/// Sets an environment variable for a scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> previous_;
};

struct Sandbox {
  /// Creates a folder and returns its path.
  std::string folder(const std::string& name) const;
  /// Writes a compiler that answers probes as g++ does. Asked to build, it runs `commands` with the library's
  /// path in $out and this sandbox in $box, and then g++ unless they exit.
  std::string fakeCompiler(const std::string& name, const std::string& commands) const;
  /// Loads `kernelAdding(amount)` with a new HostCompiler, and checks what it computes.
  bool loadsRightKernel(int amount) const;
  void waitForFile(const std::string& name) const;

  ScratchFolder root;
  std::string temporary = folder("tmp");
  ScopedVariable temporaryVariable{"TMPDIR", temporary};
  Config config = {.cacheDir = folder("cache")};
};

/// The kernel `int (int x)` with that body.
KernelSource kernelWithBody(const std::string& body);
KernelSource kernelAdding(int amount);
int callKernel(const LoadedKernel& kernel, int argument);

/// Counts an event from now on.
class CountOf {
 public:
  explicit CountOf(const char* name) : counter_(counter(name)), start_(counter_) {}
  int64_t operator()() const { return counter_ - start_; }

 private:
  Counter& counter_;
  int64_t start_;
};

/// The message of the Error that `action` throws; empty if it throws none.
std::string errorFrom(const std::function<void()>& action);
std::string stderrFrom(const std::function<void()>& action);
size_t occurrences(const std::string& text, const std::string& part);
/// Without "." and "..".
std::vector<std::string> pathsIn(const std::string& folder);

pid_t startChild(const std::function<bool()>& action);
bool childSucceeded(pid_t child);
/// Checks `action` in a child with mounts of its own, or says that this system allows none.
void checkWithPrivateMounts(const std::function<bool()>& action);

}  // namespace frit
