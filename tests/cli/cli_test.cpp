// Runs the real `frit` program.
#include <doctest/doctest.h>
#include <fmt/core.h>
#include <frit/graph.h>
#include <frit/io.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/tensor.h"
#include "jit/files.h"

namespace frit {
namespace {

using Floats = std::vector<float>;

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

Tensor vectorOf(const Floats& values) {
  const Tensor tensor = emptyHost({std::ssize(values)}, DType::Float32);
  std::copy(values.begin(), values.end(), tensor.data<float>());
  return tensor;
}

Floats floatsIn(const Tensor& tensor) {
  return {tensor.data<float>(), tensor.data<float>() + tensor.numel()};
}

bool holds(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

/// A folder with a graph of x * y - x, and inputs for it.
struct Workspace {
  ScratchFolder folder;

  Workspace() {
    write("graph.ir", R"(graph(%x.1 : Float(3), %y : Float(3)):
      %1 : int = prim::Constant[value=1]()
      %2 : Tensor = aten::mul(%x.1, %y)
      %3 : Tensor = aten::sub(%2, %x.1, %1)
      return (%3))");
    saveNpy(folder.file("x.npy"), vectorOf({1, 2, 3}));
    saveNpy(folder.file("y.npy"), vectorOf({5, 6, 7}));
    saveSafetensors(folder.file("x.safetensors"), {{"x", vectorOf({1, 2, 3})}});
  }

  void write(const std::string& name, const std::string& text) const {
    writeNewFile(folder.file(name), text);
  }
  std::string read(const std::string& name) const { return readWholeFile(folder.file(name)); }

  /// The tests share a cache, so that each kernel is compiled once.
  Outcome frit(const std::string& arguments, const std::string& environment = "") const {
    static const ScratchFolder cache;
    const std::string command = fmt::format(
        "cd '{}' && env -u FRIT_FUSER -u PYTORCH_TENSOREXPR FRIT_DEBUG=0 FRIT_CACHE_DIR='{}' {} '{}' >out "
        "2>err {}",
        folder.path(), cache.file("cache"), environment, FRIT_BINARY_DIR "/bin/frit", arguments);
    const int status = std::system(command.c_str());
    return {WEXITSTATUS(status), read("out"), read("err")};
  }

  Outcome succeed(const std::string& arguments, const std::string& environment = "") const {
    Outcome outcome = frit(arguments, environment);
    INFO(arguments, ": ", outcome.err);
    REQUIRE(outcome.status == 0);
    return outcome;
  }

  void checkFails(const std::string& arguments, const std::string& cause) const {
    const Outcome outcome = frit(arguments);
    INFO(arguments, ": ", outcome.err);
    CHECK(outcome.status == 1);
    CHECK(holds(outcome.err, cause));
    CHECK(outcome.out.empty());
  }
};

const std::string kSummary = "output0: float32 [3]  min 4  max 18  mean 10.6667\n  [4, 10, 18]\n";

TEST_CASE_FIXTURE(Workspace, "run takes files in order or by name") {
  CHECK(succeed("run graph.ir x.npy y.npy").out == kSummary);
  CHECK(succeed("run graph.ir y.npy x.safetensors").out == kSummary);
  CHECK(succeed("run --weights x.safetensors graph.ir y.npy").out == kSummary);
  const Outcome again = succeed("run graph.ir x.npy y.npy --stats --device cpu");
  CHECK(holds(again.err, "compiler_runs 0\n"));
  CHECK(holds(again.err, "kernels_launched 1\n"));
}

TEST_CASE_FIXTURE(Workspace, "run saves its outputs") {
  CHECK(succeed("run graph.ir x.npy y.npy -o z.npy").out.empty());
  CHECK(floatsIn(loadNpy(folder.file("z.npy"))) == Floats{4, 10, 18});
  succeed("run graph.ir x.npy y.npy -o z.safetensors");
  CHECK(floatsIn(loadSafetensors(folder.file("z.safetensors")).at("output0")) == Floats{4, 10, 18});
}

TEST_CASE_FIXTURE(Workspace, "random inputs are seeded, and integers are 0 or 1") {
  write("same.ir", "graph(%a : Long(100), %b : Float(2, 2), %c : Float(2, 2)): return (%a, %b, %c)");
  const std::string summary = succeed("run same.ir").out;
  CHECK(summary.starts_with("output0: int64 [100]  min 0  max 1 "));
  CHECK(succeed("run same.ir").out == summary);
  succeed("run same.ir -o z.safetensors");
  const auto outputs = loadSafetensors(folder.file("z.safetensors"));
  CHECK(floatsIn(outputs.at("output1")) != floatsIn(outputs.at("output2")));
  checkFails("run same.ir -o z.npy", "the graph has 3 outputs");
}

TEST_CASE_FIXTURE(Workspace, "scalar inputs") {
  write("scale.ir", "graph(%by.1 : float, %x : Tensor): %y : Tensor = aten::mul(%x, %by.1) return (%y)");
  CHECK(holds(succeed("run --set by=-0.5 scale.ir x.npy").out, "[-0.5, -1, -1.5]"));
  saveNpy(folder.file("by.npy"), vectorOf({2}));
  CHECK(holds(succeed("run scale.ir by.npy x.npy").out, "[2, 4, 6]"));
  checkFails("run scale.ir x.npy", "the input by.1 has type float");
  checkFails("run scale.ir x.npy --set by=1,5", "--set by=1,5: expected a value of type float");
  checkFails("run scale.ir x.npy --set bye=1", "the graph has no input of that name");
}

TEST_CASE_FIXTURE(Workspace, "an error is status 1, and leaves the output file alone") {
  write("z.npy", "old");
  write("typo.ir", "graph(%x : Tensor):\n  return (%y)");
  write("unknown.ir", "graph(%x : Tensor):\n  %y : Tensor = aten::nonesuch(%x)\n  return (%y)");
  write("short.npy", read("y.npy").substr(0, 130));
  saveNpy(folder.file("two.npy"), vectorOf({1, 2}));
  const auto check = [&](const std::string& arguments, const std::string& cause) {
    checkFails("run -o z.npy " + arguments, cause);
    CHECK(read("z.npy") == "old");
  };
  check("absent.ir", "absent.ir: cannot read: No such file or directory");
  check("typo.ir", "typo.ir:2: %y is not defined here");
  check("unknown.ir x.npy", "aten::nonesuch (unknown.ir:2)");
  check("unknown.ir", "no value for the input x;");
  check("graph.ir x.npy", "no value for the input y;");
  check("graph.ir x.npy y.npy two.npy", "two.npy: too many files");
  check("graph.ir x.safetensors --weights x.safetensors", "the input x.1 is given twice");
  check("graph.ir x.npy y.csv", "y.csv: expected a .npy or .safetensors file");
  check("graph.ir x.npy short.npy", "short.npy: truncated");
  check("graph.ir x.npy two.npy", "aten::mul (graph.ir:3): cannot broadcast [3] with [2]");
  checkFails("run graph.ir -o absent/z.npy", "absent/z.npy: cannot write");
  checkFails("run graph.ir >/dev/full", "No space left on device");
}

TEST_CASE_FIXTURE(Workspace, "wrong usage is status 2") {
  for (const char* arguments :
       {"", "walk", "run", "run graph.ir --fast", "run graph.ir --device tpu", "run graph.ir --set x",
        "run graph.ir -o z.txt", "explain graph.ir --arch sm_90", "explain graph.ir --source --dot",
        "cache purge", "ops extra"}) {
    CAPTURE(arguments);
    const Outcome outcome = frit(arguments);
    CHECK(outcome.status == 2);
    CHECK(outcome.out.empty());
    CHECK(holds(outcome.err, "--help"));
  }
  CHECK(holds(succeed("run --help").out, "--weights"));
}

TEST_CASE_FIXTURE(Workspace, "warnings") {
  const auto warnings = [&](const std::string& name, const std::string& first, const std::string& second) {
    write(name, fmt::format("graph():\n%a : Tensor = prim::Constant[value={}]()\n"
                            "%b : Tensor = prim::Constant[value={}]()\nreturn ()",
                            first, second));
    return succeed("run " + name).err;
  };
  const std::string rounded = warnings("a.ir", "{0.797885}", "{0.333333}");
  CHECK(holds(rounded, "a.ir:2: PyTorch rounds"));
  CHECK(std::count(rounded.begin(), rounded.end(), '\n') == 1);
  CHECK(holds(warnings("b.ir", "{2}", "-0.1152 0.5000 [ CPUFloatType{2} ]"), "-0.1152 looks rounded"));
  CHECK(warnings("c.ir", "{0.044715}", "1.5000 0.0625 [ CPUFloatType{2} ]").empty());

  const Tensor exact = emptyHost({}, DType::Float64);
  *exact.data<double>() = 0.797885;
  Graph built;
  built.constant(exact);
  write("built.ir", built.str());
  CHECK(succeed("run built.ir").err.empty());

  saveSafetensors(folder.file("w.safetensors"), {{"w", exact}});
  CHECK(holds(succeed("run graph.ir --weights w.safetensors").err, "the graph has no input for \"w\""));
}

TEST_CASE_FIXTURE(Workspace, "explain") {
  const std::string groups = succeed("explain graph.ir").out;
  CHECK(holds(groups, "mul"));
  CHECK(holds(groups, "sub"));
  CHECK(holds(succeed("explain graph.ir --source").out, "extern \"C\""));
  CHECK(succeed("explain graph.ir x.npy y.npy --dot").out.starts_with("digraph"));
}

#ifdef __x86_64__
TEST_CASE_FIXTURE(Workspace, "the LSTM cell disassembles to vector code in single precision") {
  const std::string listing =
      succeed("run " FRIT_SOURCE_DIR "/tools/bench/graphs/lstm_cell.ir", "FRIT_DEBUG=1 FRIT_CXXFLAGS=").err;
  const std::string code = listing.substr(listing.find("Disassembly of section .text"));
  CHECK(holds(code, "divps "));
  for (const char* absent : {"divss ", "mulss ", "cvtps2pd ", "cvtss2sd ", "mulpd ", "\tcall "})
    CHECK_MESSAGE(!holds(code, absent), absent);
}
#endif

TEST_CASE_FIXTURE(Workspace, "bench") {
  const auto report = nlohmann::json::parse(succeed("bench graph.ir --json").out);
  CHECK(report["bytes"] == 36);
  CHECK(report["fused"]["kernels"] == 1);
  CHECK(report["unfused"]["kernels"] == 2);
  CHECK(report["speedup"] ==
        report["unfused"]["run_seconds"].get<double>() / report["fused"]["run_seconds"].get<double>());
  const std::string table = succeed("bench graph.ir", "FRIT_FUSER=0").out;
  CHECK(holds(table, "\nunfused"));
  CHECK(!holds(table, "\nfused"));
}

TEST_CASE_FIXTURE(Workspace, "bench --steps and --trace") {
  write("layer.ir", R"(graph(%x : Float(8, 32), %w : Float(32, 64)):
    %1 : int = prim::Constant[value=1]()
    %2 : Tensor = aten::mm(%x, %w)
    %3 : Tensor = aten::softmax(%2, %1)
    return (%3))");
  const auto steps =
      nlohmann::json::parse(succeed("bench layer.ir --steps --json --trace trace.json").out)["steps"];
  REQUIRE(steps.size() == 2);
  CHECK(steps[0]["ops"] == "mm");
  CHECK(steps[0]["method"] == "gemm");
  CHECK(steps[0]["flops"] == 2 * 8 * 32 * 64);
  CHECK(steps[1]["bytes"] == 2 * 8 * 64 * 4);
  const auto events = nlohmann::json::parse(read("trace.json"))["traceEvents"];
  REQUIRE(events.size() == 2);
  CHECK(events[1]["name"] == "softmax");
  CHECK(events[1]["ts"].get<double>() == doctest::Approx(events[0]["dur"].get<double>()));
  CHECK(holds(succeed("bench layer.ir --steps").out, "GFLOP/s"));
}

TEST_CASE_FIXTURE(Workspace, "ops, doctor and cache") {
  CHECK(holds(succeed("ops").out, " aten::sigmoid"));
  CHECK_MESSAGE(succeed("ops --markdown").out == readWholeFile(FRIT_SOURCE_DIR "/docs/ops.md"),
                "run: frit ops --markdown > docs/ops.md");
  const std::string own = "FRIT_CACHE_DIR='" + folder.file("own") + "'";
  CHECK(holds(succeed("doctor", own).out, folder.file("own")));
  succeed("run graph.ir", own);
  CHECK(!holds(succeed("cache", own).out, ": 0 entries"));
  CHECK(holds(succeed("cache clear", own).out, ": 0 entries"));
}

TEST_CASE_FIXTURE(Workspace, "cached kernels run where there is no compiler") {
  const std::string expected = succeed("run graph.ir x.npy y.npy").out;
  const Outcome bare = succeed("run graph.ir x.npy y.npy --stats", "PATH=/nowhere CXX=");
  CHECK(bare.out == expected);
  CHECK(holds(bare.err, "disk_cache_hits 1"));
  CHECK(!holds(bare.err, "warning"));
}

TEST_CASE_FIXTURE(Workspace, "an ONNX model") {
  const std::string model = FRIT_SOURCE_DIR "/tests/fuzz/onnx/affine.onnx";
  CHECK(succeed("explain " + model)
            .out.starts_with("input  \"x\": float32[batch, 3]\noutput \"y\": float32[batch, 2]\n"));
  Floats row{2, 2, 2};
  saveNpy(folder.file("row.npy"), Tensor::wrap(row.data(), {1, 3}, {3, 1}, DType::Float32));
  CHECK(holds(succeed("explain " + model + " row.npy").out, "relu"));
  CHECK(holds(succeed("run " + model + " row.npy").out, "y: float32 [1, 2]  min 0  max 18.5"));
}

TEST_CASE_FIXTURE(Workspace, "each release's export gives the result that is stored with it") {
  for (const auto& entry : std::filesystem::directory_iterator(FRIT_SOURCE_DIR "/tests/cli/released")) {
    const std::string sample = entry.path();
    const Floats expected = floatsIn(loadNpy(sample + "/expected.npy"));
    for (const char* model : {"'{0}'", "'{0}/graph.ir' --weights '{0}/weights.safetensors'"}) {
      succeed(
          fmt::format("run {} '{}/input.npy' -o out.npy", fmt::format(fmt::runtime(model), sample), sample));
      const Floats actual = floatsIn(loadNpy(folder.file("out.npy")));
      REQUIRE(actual.size() == expected.size());
      for (size_t k = 0; k < actual.size(); ++k) CHECK(std::abs(actual[k] - expected[k]) < 1e-5);
    }
  }
}

}  // namespace
}  // namespace frit
