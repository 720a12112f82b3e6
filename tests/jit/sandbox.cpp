#include "jit/sandbox.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.h"
#include "jit/command.h"

namespace frit {
namespace {

bool enterMountNamespace() {
  const auto tell = [](const char* path, const std::string& text) {
    return Descriptor(open(path, O_WRONLY)).writeAll(text);
  };
  const std::string user = fmt::format("{0} {0} 1", geteuid()), group = fmt::format("{0} {0} 1", getegid());
  const bool entered = unshare(CLONE_NEWNS) == 0 ||
                       (unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && tell("/proc/self/setgroups", "deny") &&
                        tell("/proc/self/uid_map", user) && tell("/proc/self/gid_map", group));
  return entered && mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

}  // namespace

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* previous = std::getenv(name)) previous_ = previous;
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() { previous_ ? setenv(name_, previous_->c_str(), 1) : unsetenv(name_); }

std::string Sandbox::folder(const std::string& name) const {
  mkdir(root.file(name).c_str(), 0700);
  return root.file(name);
}

std::string Sandbox::fakeCompiler(const std::string& name, const std::string& commands) const {
  const std::string path = root.file(name);
  writeNewFile(path, fmt::format(R"(#!/bin/sh
box={}
for word; do [ "$word" = -E ] && exec g++ "$@"; [ "$last" = -o ] && out=$word; last=$word; done
{}
exec g++ "$@"
)",
                                 joinWords({root.path()}), commands));
  chmod(path.c_str(), 0700);
  return path;
}

bool Sandbox::loadsRightKernel(int amount) const {
  return callKernel(HostCompiler(config).load({kernelAdding(amount)})[0], 100) == 100 + amount;
}

void Sandbox::waitForFile(const std::string& name) const {
  for (int tries = 0; tries < 60000 && access(root.file(name).c_str(), F_OK) != 0; ++tries) usleep(1000);
  REQUIRE(access(root.file(name).c_str(), F_OK) == 0);
}

KernelSource kernelWithBody(const std::string& body) {
  return {{"#define EXPORT extern \"C\" __attribute__((visibility(\"default\")))"},
          fmt::format("EXPORT int FRIT_KERNEL(int x) {{\n{}\n}}", body)};
}

KernelSource kernelAdding(int amount) { return kernelWithBody(fmt::format("return x + {};", amount)); }

int callKernel(const LoadedKernel& kernel, int argument) {
  return reinterpret_cast<int (*)(int)>(kernel.get())(argument);
}

std::string errorFrom(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

std::string stderrFrom(const std::function<void()>& action) {
  const ScratchFolder scratch("/tmp");
  const Descriptor original(dup(STDERR_FILENO));
  dup2(Descriptor(creat(scratch.file("stderr").c_str(), 0600)).number(), STDERR_FILENO);
  const std::string error = errorFrom(action);
  dup2(original.number(), STDERR_FILENO);
  if (!error.empty()) throw Error(error);
  return readWholeFile(scratch.file("stderr"));
}

size_t occurrences(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

std::vector<std::string> pathsIn(const std::string& folder) {
  std::vector<std::string> paths;
  for (const std::string& name : namesIn(folder)) {
    if (name != "." && name != "..") paths.push_back(folder + "/" + name);
  }
  return paths;
}

pid_t startChild(const std::function<bool()>& action) {
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child != 0) return child;
  alarm(120);  // a hang becomes a failure
  bool succeeded = false;
  fmt::print(stderr, "{}", errorFrom([&] { succeeded = action(); }));
  _exit(succeeded ? 0 : 1);
}

bool childSucceeded(pid_t child) {
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

void checkWithPrivateMounts(const std::function<bool()>& action) {
  if (childSucceeded(startChild(enterMountNamespace))) {
    CHECK(childSucceeded(startChild([&] { return enterMountNamespace() && action(); })));
  } else {
    MESSAGE("skipped: this system allows no mount namespace");
  }
}

}  // namespace frit
