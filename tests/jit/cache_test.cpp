// What the disk cache finds, what it refuses, and what it survives.
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/error.h"
#include "jit/disk_cache.h"
#include "jit/sandbox.h"
#include "jit/unit.h"

namespace frit {
namespace {

std::string entryPath(const DiskCache& cache, const Digest& key) {
  return cache.folder() + "/frit-" + key.hex();
}

bool mountMemory(const std::string& folder, unsigned long flags, const std::string& size) {
  return mount("tmpfs", folder.c_str(), "tmpfs", flags, ("mode=700,size=" + size).c_str()) == 0;
}

/// Whether two compiles give right kernels and, between them, one warning.
bool worksAfterOneWarning(const Sandbox& sandbox) {
  bool right = false;
  const std::string output =
      stderrFrom([&] { right = sandbox.loadsRightKernel(1) && sandbox.loadsRightKernel(2); });
  return right && occurrences(output, "warning") == 1;
}

}  // namespace

TEST_CASE("comments leave a key alone, and strings do not") {
  CHECK(withoutComments("// title\na; // one\n\n  /* two\n */\nb;\n") == "a;\nb;\n");
  for (const char* kept : {"f(\"//\\\"//\");", "c = '\"'; s = \"/*\";", "R\"(\n//)\"", "// joined\\\nx;"}) {
    CHECK(withoutComments(kept) == kept);
  }
}

TEST_CASE_FIXTURE(Sandbox, "a warm cache serves a machine with no compiler") {
  Config bare = config;
  bare.cxx = "no-such-compiler";
  CHECK(!HostCompiler(bare).mayLoad());
  REQUIRE(loadsRightKernel(1));
  const HostCompiler host(bare);
  CHECK(host.target().isa == HostCompiler(config).target().isa);
  CHECK(callKernel(host.load({kernelAdding(1)})[0], 1) == 2);
  CHECK_THROWS_AS(host.load({kernelAdding(1), kernelAdding(2)}), CompilerMissing);
  bare.cxxFlags = "-O1";
  CHECK(!HostCompiler(bare).mayLoad());
}

TEST_CASE_FIXTURE(Sandbox, "the umask decides who can read the cache, but no other user can write it") {
  namespace fs = std::filesystem;
  for (const mode_t mask : {0, 077}) {
    const mode_t before = umask(mask);
    const DiskCache cache(root.file(std::to_string(mask)));
    cache.put(digestOf("key"), "bytes");
    umask(before);
    CHECK(fs::status(cache.folder()).permissions() == static_cast<fs::perms>(0755 & ~mask));
    CHECK(fs::status(entryPath(cache, digestOf("key"))).permissions() ==
          static_cast<fs::perms>(0644 & ~mask));
  }
}

#ifdef __x86_64__
TEST_CASE_FIXTURE(Sandbox, "a target in CXX replaces the native one") {
  config.cxx = "g++ -march=x86-64-v2";
  CHECK(!HostCompiler(config).target().has("__AVX__"));
  config.cxx = "g++ -march=x86-64-v4";
  CHECK(HostCompiler(config).target().isa == "avx512");
  config.cxxFlags = "-mno-f16c";
  CHECK(HostCompiler(config).target().isa == "portable");
}
#endif

TEST_CASE_FIXTURE(Sandbox, "a kernel is found whichever others it was compiled with") {
  HostCompiler(config).load({kernelAdding(1), kernelAdding(2), kernelAdding(3)});
  CHECK(DiskCache(config.cacheDir).usage().entries ==
        6);  // two about the compiler, one library and three links

  const CountOf compiled("kernels_compiled"), hits("disk_cache_hits");
  const std::vector<LoadedKernel> kernels =
      HostCompiler(config).load({kernelAdding(4), kernelWithBody("// renamed\nreturn x + 2;")});
  CHECK(callKernel(kernels[0], 0) == 4);
  CHECK(callKernel(kernels[1], 0) == 2);
  CHECK(compiled() == 1);
  CHECK(hits() == 1);
  CHECK(pathsIn(temporary).empty());
}

TEST_CASE_FIXTURE(Sandbox, "a warm cache starts no process") {
  CHECK(loadsRightKernel(1));
  const timespec longAgo[2] = {{1, 0}, {1, 0}};
  REQUIRE(utimensat(AT_FDCWD, temporary.c_str(), longAgo, 0) == 0);
  CHECK(loadsRightKernel(1));
  struct stat status = {};
  stat(temporary.c_str(), &status);
  CHECK(status.st_mtime == 1);  // every process needs a scratch folder in there
}

TEST_CASE_FIXTURE(Sandbox, "the key holds all of the source, the preludes, the flags and the compiler") {
  const auto valueWith = [&](std::string_view prelude) {
    KernelSource source = kernelWithBody("return " + std::string(5000, ' ') + "FROM_PRELUDE + FROM_FLAG;");
    source.preludes.push_back(prelude);
    return callKernel(HostCompiler(config).load({source})[0], 0);
  };
  config.cxx = fakeCompiler("cxx", "");
  config.cxxFlags = "-DFROM_FLAG=10";
  CHECK(valueWith("#define FROM_PRELUDE 1") == 11);
  CHECK(valueWith("#define FROM_PRELUDE 2") == 12);
  config.cxxFlags = "-DFROM_FLAG=20";
  CHECK(valueWith("#define FROM_PRELUDE 2") == 22);
  unlink(config.cxx.c_str());
  fakeCompiler("cxx", "exec g++ \"$@\" -DFROM_FLAG=30");
  CHECK(valueWith("#define FROM_PRELUDE 2") == 32);
  for (const std::string& name : namesIn(config.cacheDir)) CHECK(name.size() < 40);
}

TEST_CASE_FIXTURE(Sandbox, "another CPU shares no kernel") {
  CHECK(loadsRightKernel(1));
  writeNewFile(root.file("cpuinfo"), "flags\t: fpu sse2\n");
  checkWithPrivateMounts([&] {
    const CountOf runs("compiler_runs");
    return mount(root.file("cpuinfo").c_str(), "/proc/cpuinfo", nullptr, MS_BIND, nullptr) == 0 &&
           loadsRightKernel(1) && runs() == 1;
  });
}

TEST_CASE_FIXTURE(Sandbox, "a damaged entry is a miss") {
  const DiskCache cache(config.cacheDir);
  const Digest key = digestOf("key"), other = digestOf("other");
  cache.put(key, "some bytes");
  cache.put(other, "other bytes");
  REQUIRE(cache.get(key) == "some bytes");

  const std::string path = entryPath(cache, key), entry = readWholeFile(path);
  std::vector<std::string> damaged = {entry + "x", readWholeFile(entryPath(cache, other))};
  for (size_t i = 0; i < entry.size(); ++i) {  // among them, another format version
    damaged.push_back(entry.substr(0, i));
    damaged.emplace_back(entry)[i] ^= 1;
  }
  for (const std::string& bytes : damaged) {
    unlink(path.c_str());
    writeNewFile(path, bytes);
    CHECK(!cache.get(key));
  }
}

TEST_CASE_FIXTURE(Sandbox, "truncating or wiping the cache harms no kernel, loaded or not") {
  const HostCompiler compiler(config);
  const LoadedKernel kernel = compiler.load({kernelAdding(1)})[0];
  for (const std::string& path : pathsIn(config.cacheDir)) {
    if (readWholeFile(path).size() > 1000) std::filesystem::resize_file(path, 1000);
  }
  CHECK(loadsRightKernel(1));
  std::filesystem::remove_all(config.cacheDir);
  CHECK(callKernel(compiler.load({kernelAdding(2)})[0], 0) == 2);
  CHECK(DiskCache(config.cacheDir).usage().entries == 2);
  CHECK(callKernel(kernel, 0) == 1);
}

TEST_CASE_FIXTURE(Sandbox, "the cache stays within its limit, and keeps what is in use") {
  const DiskCache cache(config.cacheDir, 64 << 10);
  const timespec longAgo[2] = {{1, 0}, {1, 0}};
  cache.put(digestOf("favourite"), "bytes");
  for (int i = 0; i < 40; ++i) {
    const Digest key = digestOf(std::to_string(i));
    cache.put(key, std::string(5000, 'x'));
    CHECK(cache.usage().bytes <= cache.limitBytes());
    // The clock may be too coarse to order these uses, so age them all by hand.
    for (const std::string& path : pathsIn(cache.folder())) utimensat(AT_FDCWD, path.c_str(), longAgo, 0);
    CHECK(cache.get(digestOf("favourite")));
  }
  writeNewFile(cache.folder() + "/notes.txt", "mine");
  cache.clear();
  CHECK(cache.usage().entries == 0);
  CHECK(readWholeFile(cache.folder() + "/notes.txt") == "mine");
}

TEST_CASE_FIXTURE(Sandbox, "the default folder needs neither a user name nor a home") {
  const ScopedVariable home("HOME", folder("home"));
  {
    const ScopedVariable xdg("XDG_CACHE_HOME", root.file("xdg"));
    CHECK(DiskCache("").folder() == root.file("xdg/frit"));
  }
  const ScopedVariable noXdg("XDG_CACHE_HOME", "");
  CHECK(DiskCache("").folder() == root.file("home/.cache/frit"));

  const ScopedVariable noHome("HOME", "/dev/null");
  chmod(root.path().c_str(), 0755);
  chmod(temporary.c_str(), 01777);
  config.cacheDir = "";
  CHECK(childSucceeded(startChild([&] {
    if (geteuid() == 0 && setuid(54321) != 0) return false;
    const DiskCache cache("");
    return loadsRightKernel(1) && cache.folder() == fmt::format("{}/frit-{}", temporaryFolder(), geteuid()) &&
           cache.usage().entries == 4;
  })));
}

TEST_CASE_FIXTURE(Sandbox, "kernels load from a noexec mount") {
  checkWithPrivateMounts([&] {
    const CountOf runs("compiler_runs");
    return mountMemory(config.cacheDir, MS_NOEXEC, "1m") && mountMemory(temporary, MS_NOEXEC, "1m") &&
           loadsRightKernel(1) && loadsRightKernel(1) && runs() == 1;
  });
}

TEST_CASE_FIXTURE(Sandbox, "a read-only, full or impossible cache costs one warning") {
  checkWithPrivateMounts(
      [&] { return mountMemory(config.cacheDir, MS_RDONLY, "1m") && worksAfterOneWarning(*this); });
  checkWithPrivateMounts(
      [&] { return mountMemory(config.cacheDir, 0, "4k") && worksAfterOneWarning(*this); });
  config.cacheDir = "/dev/null/cache";
  CHECK(worksAfterOneWarning(*this));
}

TEST_CASE_FIXTURE(Sandbox, "what another user could have written is not read") {
  const DiskCache cache(config.cacheDir);
  const Digest key = digestOf("key");
  cache.put(key, "code");
  chmod(entryPath(cache, key).c_str(), 0666);
  CHECK(!cache.get(key));
  cache.put(key, "code");
  if (chown(entryPath(cache, key).c_str(), 54321, -1) == 0) CHECK(!cache.get(key));

  CHECK(loadsRightKernel(1));
  chmod(config.cacheDir.c_str(), 0777);
  const CountOf hits("disk_cache_hits");
  CHECK(worksAfterOneWarning(*this));
  CHECK(hits() == 0);
}

TEST_CASE_FIXTURE(Sandbox, "racing and killed processes all leave a right and tidy cache") {
  config.cxx = fakeCompiler("cxx", "if [ -n \"$DIE\" ]; then kill -9 $PPID; exit; fi");
  const auto isKilled = [](int number) { return number % 4 == 0; };
  std::vector<pid_t> children;
  for (int number = 0; number < 16; ++number) {
    children.push_back(startChild([&] {
      if (isKilled(number)) setenv("DIE", "1", 1);
      const int amount = isKilled(number) ? 9 : number % 3;
      const std::vector<LoadedKernel> kernels =
          HostCompiler(config).load({kernelAdding(amount), kernelAdding(5)});
      return callKernel(kernels[0], 0) == amount && callKernel(kernels[1], 0) == 5;
    }));
  }
  for (int number = 0; number < 16; ++number) CHECK(childSucceeded(children[number]) != isKilled(number));

  const std::string drafts = config.cacheDir + "/drafts";
  CHECK(!childSucceeded(startChild([&] {
    const ScratchFolder draft(drafts);
    writeNewFile(draft.file("entry"), "half");
    return raise(SIGKILL) == 0;
  })));
  CHECK(pathsIn(drafts).size() == 1);

  for (const int amount : {0, 1, 2, 5, 9}) CHECK(loadsRightKernel(amount));
  CHECK(pathsIn(temporary).empty());
  CHECK(pathsIn(drafts).empty());
}

}  // namespace frit
