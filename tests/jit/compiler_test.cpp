// Starting the compiler, and what it may do to the process that started it.
#include <frit/graph.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cfenv>
#include <clocale>
#include <csignal>
#include <fstream>
#include <locale>
#include <thread>

#include "base/error.h"
#include "jit/process.h"
#include "jit/sandbox.h"
#include "jit/unit.h"

namespace frit {

TEST_CASE("commands split by the shell's quoting rules, and expand nothing") {
  const Command words = {"a b", "", "it's", "back\\slash", "$(x);", "\"q\""};
  CHECK(splitWords(R"( a\ b '' "it's" "back\slash" $(x); "\"q"'"')") == words);
  CHECK(splitWords(joinWords(words)) == words);
  CHECK(occurrences(errorFrom([] { splitWords("g++ 'open"); }), "not closed") == 1);
}

TEST_CASE_FIXTURE(Sandbox, "CXX may hold arguments, and paths may hold spaces and backslashes") {
  const ScopedVariable odd("TMPDIR", folder("DOMAIN\\some user"));
  config.cacheDir = root.file("a 'cache'\\here");
  const std::string spaced = fakeCompiler("my compiler", "");
  for (const std::string& cxx : {spaced, "env '" + spaced + "' -O1", std::string("clang++")}) {
    config.cxx = cxx;
    CHECK(loadsRightKernel(1));
  }
}

TEST_CASE_FIXTURE(Sandbox, "a missing compiler is named") {
  config.cxx = "no-such-compiler -O2";
  const HostCompiler named(config);
  CHECK(!named.available());
  CHECK(occurrences(named.whyUnavailable(), "no-such-compiler") == 1);
  CHECK(errorFrom([&] { named.load({kernelAdding(1)}); }) == named.whyUnavailable());

  const ScopedVariable path("PATH", folder("empty"));
  CHECK(occurrences(HostCompiler({}).whyUnavailable(), "g++ and clang++") == 1);
  CHECK(symlink("/bin/true", root.file("empty/clang++").c_str()) == 0);
  CHECK(HostCompiler({}).available());
}

TEST_CASE_FIXTURE(Sandbox, "a bad flag is an error with the compiler's output") {
  config.cxxFlags = "-fno-such-flag";
  CHECK(occurrences(errorFrom([&] { HostCompiler(config).target(); }), "no-such-flag") >= 2);
}

#ifdef __x86_64__
TEST_CASE_FIXTURE(Sandbox, "an -march in the flags replaces the native one") {
  for (const auto& [march, isa] : {std::pair{"-v4", "avx512"}, {"-v3", "avx2"}, {"", "portable"}}) {
    config.cxxFlags = std::string("-march=x86-64") + march;
    CHECK(HostCompiler(config).target().isa == isa);
  }
}

TEST_CASE_FIXTURE(Sandbox, "kernels can call libm, libmvec, memcpy and libgcc") {
  KernelSource source = kernelWithBody(R"(
    char from[64] = {5}, to[64];
    __builtin_memcpy(to, from, x);
    return to[0] + __builtin_cbrt(x * x * x + 1) + _ZGVbN4v_expf(Floats{})[0] + (__int128(x) << 70) / x / (__int128(x) << 67);)");
  source.preludes.emplace_back(R"(
    static_assert(FRIT_LIBMVEC >= 22);
    using Floats = float __attribute__((vector_size(16)));
    extern "C" Floats _ZGVbN4v_expf(Floats);)");
  CHECK(callKernel(HostCompiler(config).load({source})[0], 4) == 5 + 4 + 1 + 2);
}
#endif

TEST_CASE_FIXTURE(Sandbox, "a compiler that is too old is named as such") {
  config.cxx = "g++ -w -U__GNUC__ -D__GNUC__=10";
  CHECK(occurrences(errorFrom([&] { HostCompiler(config).target(); }), "too old: it is g++ 10") == 1);
  config.cxxFlags = "-std=unheard-of";  // as g++ 9 takes -std=c++20
  CHECK(occurrences(errorFrom([&] { HostCompiler(config).target(); }), "too old: it is g++ 10") == 1);
}

TEST_CASE_FIXTURE(Sandbox, "libmvec's functions are those of the compiler's C library") {
  const std::string headers = folder("sysroot");
  std::ofstream(headers + "/features.h") << "#define __GLIBC_MINOR__ 17\n";
  config.cxx = "g++ -I " + headers;
  KernelSource source = kernelAdding(1);
  source.preludes.emplace_back("#ifdef FRIT_LIBMVEC\n#error\n#endif\n");
  CHECK(callKernel(HostCompiler(config).load({source})[0], 1) == 2);
}

TEST_CASE_FIXTURE(Sandbox, "source that does not compile is kept, and nothing else is") {
  const std::string error = errorFrom([&] { HostCompiler(config).load({kernelWithBody("return oops;")}); });
  CHECK(occurrences(error, "oops") > 0);
  const size_t begin = error.find("source: ") + 8;
  CHECK(occurrences(readWholeFile(error.substr(begin, error.find('\n', begin) - begin)), "oops") == 1);
  CHECK(pathsIn(temporary).empty());
}

TEST_CASE_FIXTURE(Sandbox, "a compiler that misbehaves once is an error, and the next call tries again") {
  const std::pair<const char*, const char*> faults[] = {
      {"exit 9", "exited with status 9"},
      {"touch $TMPDIR/litter; kill -9 $$", "killed by signal 9"},
      {"exit 0", "missing or incomplete"},
      {"g++ \"$@\"; truncate -s 1000 $out; exit 0", "missing or incomplete"},
      {"g++ -shared -x c++ /dev/null -o $out; exit 0", "does not export"}};
  int number = 0;
  for (const auto& [commands, message] : faults) {
    config.cxx = fakeCompiler(fmt::format("cxx{}", ++number),
                              fmt::format("if mkdir $0.ran; then echo last words; {}; fi", commands));
    const HostCompiler compiler(config);
    const std::string error = errorFrom([&] { compiler.load({kernelAdding(1)}); });
    CAPTURE(error);
    CHECK(occurrences(error, message) == 1);
    CHECK(occurrences(error, "last words") == 1);
    CHECK(callKernel(compiler.load({kernelAdding(1)})[0], 1) == 2);
  }
  CHECK(pathsIn(temporary).empty());
}

TEST_CASE_FIXTURE(Sandbox, "the time limit ends a hung compiler and its children") {
  const std::string hung =
      fakeCompiler("hung", "echo stuck; sleep 600 & echo $! >$box/id; touch $box/ready; wait");
  Process process({hung}, root, std::chrono::milliseconds(1));
  waitForFile("ready");
  const ProcessResult result = process.wait();
  CHECK(result.failure == "ran past its time limit");
  CHECK(result.output == "stuck\n");

  const std::string command = fmt::format("/proc/{}/cmdline", std::stoi(readWholeFile(root.file("id"))));
  for (int tries = 0; tries < 10000 && !readWholeFile(command).empty(); ++tries) usleep(1000);
  CHECK(readWholeFile(command).empty());
}

TEST_CASE_FIXTURE(Sandbox, "a program that cannot start is an error") {
  writeNewFile(root.file("broken"), "#!/no/such/shell\n");
  chmod(root.file("broken").c_str(), 0700);
  CHECK(!Process({root.file("broken")}, root).wait().failure.empty());
}

TEST_CASE_FIXTURE(Sandbox, "a host that ignores SIGCHLD and has closed its standard streams can compile") {
  config.cxx = "clang++";
  CHECK(childSucceeded(startChild([&] {
    signal(SIGCHLD, SIG_IGN);
    for (const int stream : {0, 1, 2}) close(stream);
    return loadsRightKernel(1) &&
           !errorFrom([&] { HostCompiler(config).load({kernelWithBody("?")}); }).empty();
  })));
}

TEST_CASE_FIXTURE(Sandbox, "a decimal-comma locale changes no number") {
  const ScopedVariable locales("LOCPATH", folder("locales")), german("LC_ALL", "de_DE");
  const Command define = {findPrograms("localedef").at(0), "-i", "de_DE", "-f", "ISO-8859-1",
                          root.file("locales/de_DE")};
  REQUIRE(Process(define, root).wait().failure.empty());
  CHECK(childSucceeded(startChild([&] {
    std::locale::global(std::locale(""));
    const Graph graph =
        Graph::parse("graph():\n  %a : float = prim::Constant[value=1234.5]()\n  return (%a)\n");
    const LoadedKernel kernel = HostCompiler(config).load({kernelWithBody("return x * 1234.5;")})[0];
    return *localeconv()->decimal_point == ',' && occurrences(graph.str(), "=1234.5]") == 1 &&
           callKernel(kernel, 2) == 2469;
  })));
}

TEST_CASE_FIXTURE(Sandbox, "a kernel brings no OpenMP and leaves the floating-point state alone") {
  config.cxx = fakeCompiler("cxx", "g++ \"$@\"; objdump -p $out >$box/headers; exit");
  config.cxxFlags = "-ffast-math";  // even when the user asks for it
  const LoadedKernel kernel = HostCompiler(config).load({kernelAdding(1)})[0];
  CHECK(callKernel(kernel, 1) == 2);
  const volatile float subnormal = 1e-40F;
  CHECK(subnormal * 2 != 0);
  CHECK(fegetround() == FE_TONEAREST);
  const std::string headers = readWholeFile(root.file("headers"));
  CHECK(occurrences(headers, "Dynamic Section") == 1);
  CHECK(occurrences(headers, "omp.so") == 0);
}

TEST_CASE_FIXTURE(Sandbox, "a library holds no descriptor, and goes with its last kernel") {
  const auto mappings = [] { return occurrences(readWholeFile("/proc/self/maps"), "frit-kernels"); };
  const size_t mappingsBefore = mappings(), descriptorsBefore = namesIn("/proc/self/fd").size();
  const HostCompiler compiler(config);
  std::vector<LoadedKernel> kernels = compiler.load({kernelAdding(1), kernelAdding(2)});
  kernels.push_back(compiler.load({kernelAdding(3)})[0]);  // through the same descriptor number
  CHECK(namesIn("/proc/self/fd").size() == descriptorsBefore);
  CHECK(mappings() > mappingsBefore);
  kernels[0].reset();
  CHECK(callKernel(kernels[1], 0) == 2);
  CHECK(callKernel(kernels[2], 0) == 3);
  kernels.clear();
  CHECK(mappings() == mappingsBefore);
}

TEST_CASE_FIXTURE(Sandbox, "debug output shows source, command and disassembly, cached or not") {
  config.debug = true;
  for (int run = 0; run < 2; ++run) {
    const std::string output = stderrFrom([&] { loadsRightKernel(12345); });
    for (const char* part : {"return x + 12345;", "-O3", "Disassembly of section .text"}) {
      CHECK(occurrences(output, part) == 1);
    }
  }
}

#ifdef __SANITIZE_ADDRESS__
TEST_CASE_FIXTURE(Sandbox, "the sanitizers see inside kernels") {
  config.cxxFlags = "-fsanitize=address,undefined -fno-sanitize-recover=all";
  const LoadedKernel kernel = HostCompiler(config).load({kernelWithBody(
      "volatile int a[4] = {}; volatile int* volatile p = a; return p[x % 8] + (x + 1);")})[0];
  CHECK(callKernel(kernel, 3) == 4);
  const auto reportOf = [&](int x) {
    return stderrFrom([&] { childSucceeded(startChild([&] { return callKernel(kernel, x) > 0; })); });
  };
  CHECK(occurrences(reportOf(4), "stack-buffer-overflow") > 0);
  CHECK(occurrences(reportOf(2147483647), "overflow") > 0);
}
#endif

TEST_CASE("units are balanced, and small batches stay whole") {
  const auto sizesOfUnits = [](std::vector<size_t> textSizes, size_t cores) {
    std::vector<KernelSource> sources;
    for (const size_t size : textSizes) sources.push_back({{}, std::string(size, 'x')});
    std::vector<size_t> sizes;
    for (const CompileUnit& unit : splitIntoUnits(keyKernels(sources, {}), cores))
      sizes.push_back(unit.size());
    return sizes;
  };
  CHECK(sizesOfUnits({300, 300, 300}, 8) == std::vector<size_t>{3});
  CHECK(sizesOfUnits({3000, 3000, 9000, 3000}, 2) == std::vector<size_t>{1, 3});
  CHECK(sizesOfUnits({9000}, 8) == std::vector<size_t>{1});
}

TEST_CASE_FIXTURE(Sandbox, "threads that ask for one kernel compile it once") {
  const HostCompiler compiler(config);
  const CountOf runs("compiler_runs");
  std::vector<LoadedKernel> kernels(16);
  {
    std::vector<std::jthread> threads;
    for (LoadedKernel& kernel : kernels) {
      threads.emplace_back([&] { kernel = compiler.load({kernelAdding(7), kernelAdding(7)})[1]; });
    }
  }
  CHECK(runs() == 1);
  for (const LoadedKernel& kernel : kernels) CHECK(callKernel(kernel, 1) == 8);
}

TEST_CASE_FIXTURE(Sandbox, "a thread in mid-compile holds up neither other kernels nor a forked child") {
  config.cxx = fakeCompiler("cxx", "if mkdir $box/first; then until [ -e $box/go ]; do sleep 0.01; done; fi");
  const HostCompiler compiler(config);
  const std::jthread slow([&] { compiler.load({kernelAdding(1)}); });
  waitForFile("first");
  CHECK(callKernel(compiler.load({kernelAdding(2)})[0], 1) == 3);
  CHECK(childSucceeded(startChild([&] { return callKernel(compiler.load({kernelAdding(1)})[0], 1) == 2; })));
  writeNewFile(root.file("go"), "");
}

}  // namespace frit
