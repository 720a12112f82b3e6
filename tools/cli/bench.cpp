// `frit bench`.
#include <omp.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <functional>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/tensor.h"
#include "inputs.h"
#include "runtime/reports/inspect.h"

namespace frit::cli {
namespace {

using Action = std::function<void()>;

constexpr double kBatchSeconds = 0.002;  // long enough to hide the cost of the clock and of waiting for a GPU
constexpr double kTotalSeconds = 0.5;
constexpr size_t kMinSamples = 5;
constexpr int64_t kCopyBytes = 256 << 20;  // more than the caches hold

double secondsOf(const Action& action, int64_t repeats, Device device) {
  const auto start = std::chrono::steady_clock::now();
  for (int64_t repeat = 0; repeat < repeats; ++repeat) action();
  synchronize(device);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The median time of one call of each action. They take turns, so that all meet the same noise.
std::vector<double> medianSeconds(const std::vector<Action>& actions, Device device) {
  std::vector<int64_t> repeats(actions.size(), 1);
  for (size_t index = 0; index < actions.size(); ++index) {
    secondsOf(actions[index], 1, device);  // the first call faults pages in
    while (secondsOf(actions[index], repeats[index], device) < kBatchSeconds) repeats[index] *= 2;
  }
  std::vector<std::vector<double>> samples(actions.size());
  for (double total = 0; total < kTotalSeconds || samples[0].size() < kMinSamples;) {
    for (size_t index = 0; index < actions.size(); ++index) {
      const double seconds = secondsOf(actions[index], repeats[index], device);
      samples[index].push_back(seconds / static_cast<double>(repeats[index]));
      total += seconds;
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::sort(times.begin(), times.end());
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

void copyOnAllCores(const char* from, char* to) {
#pragma omp parallel
  {
    const int64_t share = ceilDivide(kCopyBytes, omp_get_num_threads());
    const int64_t begin = share * omp_get_thread_num();
    std::memcpy(to + begin, from + begin, std::min(share, kCopyBytes - begin));
  }
}

/// Bytes read plus bytes written, per second. On a GPU the copy is Frit's own kernel for aten::clone.
double copyBandwidth(Device device) {
  const Tensor ones = emptyHost({kCopyBytes}, DType::UInt8);
  std::memset(ones.data(), 1, kCopyBytes);  // untouched pages would all be one page of zeros
  const Tensor from = ones.to(device);
  const Tensor to = Tensor::empty(from.sizes(), from.dtype(), device);
  Action copy = [&] { copyOnAllCores(from.data<char>(), to.data<char>()); };
  if (device.kind == Device::CUDA) {
    Graph graph;
    graph.output(graph.call("aten::clone", {graph.input("x")}));
    copy = [&, fusion = getOrCompile(graph, {from})] { fusion->launch({from}, {to}); };
  }
  return 2 * kCopyBytes / medianSeconds({copy}, device)[0];
}

struct Variant {
  std::string label;
  std::shared_ptr<CompiledFusion> fusion;
  std::vector<Tensor> outputs;
  double compileSeconds = 0;
  int64_t compilerRuns = 0;  ///< 0 if the kernels were in the disk cache.
  int64_t kernels = 0;
  double runSeconds = 0;
};

Variant compileVariant(const Job& job, Device device) {
  Variant variant{fuserEnabled() ? "fused" : "unfused"};
  const FusionCompiler compiler;
  std::map<std::string, int64_t> before = counters();
  variant.compileSeconds =
      secondsOf([&] { variant.fusion = compiler.getOrCompile(job.graph, job.arguments); }, 1, device);
  variant.outputs = variant.fusion->run(job.arguments);
  variant.compilerRuns = counters()["compiler_runs"] - before["compiler_runs"];
  before = counters();  // only the first call folds constants
  variant.fusion->launch(job.arguments, variant.outputs);
  variant.kernels = counters()["kernels_launched"] - before["kernels_launched"];
  return variant;
}

double realAt(const Tensor& tensor, int64_t offset) {
  const DType dtype = storageType(tensor.dtype());
  return convert(readElement(tensor.data(), dtype, offset), dtype, DType::Float64).real();
}

/// The norm of each output's difference from the exact one, over the norm of that.
std::vector<double> errorsAgainstExact(const Job& job, const CompiledFusion& fusion) {
  Graph exact = job.graph;
  exact.setPrecision(Precision::Exact);
  setSeed(0);
  const std::vector<Tensor> expected =
      FusionCompiler().getOrCompile(exact, job.arguments)->run(job.arguments);
  setSeed(0);
  const std::vector<Tensor> outputs = fusion.run(job.arguments);
  std::vector<double> errors;
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Tensor given = outputs[index].to(Device::cpu()), wanted = expected[index].to(Device::cpu());
    double misses = given.sizes() == wanted.sizes() ? 0 : NAN, squares = 0;
    for (int64_t k = 0; !std::isnan(misses) && k < wanted.numel(); ++k) {
      const double value = realAt(wanted, k), other = realAt(given, k);
      if (value != other && !(std::isnan(value) && std::isnan(other)))
        misses += (other - value) * (other - value);
      if (std::isfinite(value)) squares += value * value;
    }
    errors.push_back(misses == 0 ? 0 : std::sqrt(misses / squares));
  }
  return errors;
}

struct Report {
  std::vector<Variant> variants;  ///< Fused and unfused, or only the one that FRIT_FUSER allows.
  int64_t bytes = 0;              ///< Of the inputs and the outputs.
  double copyBandwidth = 0;
  std::vector<double> errors;  ///< Empty for Precision::Exact.

  double bandwidth(const Variant& variant) const { return static_cast<double>(bytes) / variant.runSeconds; }
  double speedup() const { return variants[1].runSeconds / variants[0].runSeconds; }
};

Report measure(const Job& job, Device device) {
  Report report;
  for (const bool fused : {true, false}) {
    setFuserEnabled(fused);
    if (fuserEnabled() == fused) report.variants.push_back(compileVariant(job, device));
  }
  std::vector<Action> launches;
  launches.reserve(report.variants.size());
  for (const Variant& variant : report.variants) {
    launches.emplace_back([&] { variant.fusion->launch(job.arguments, variant.outputs); });
  }
  const std::vector<double> medians = medianSeconds(launches, device);
  for (size_t index = 0; index < medians.size(); ++index) report.variants[index].runSeconds = medians[index];
  report.bytes = job.inputBytes;
  for (const Tensor& output : report.variants[0].outputs) report.bytes += bytesOf(output);
  report.copyBandwidth = copyBandwidth(device);
  return report;
}

void printJson(const Report& report, Device device) {
  nlohmann::ordered_json json = {
      {"device", str(device)}, {"bytes", report.bytes}, {"copy_gb_per_second", report.copyBandwidth / 1e9}};
  for (const Variant& variant : report.variants) {
    json[variant.label] = {{"kernels", variant.kernels},
                           {"compile_seconds", variant.compileSeconds},
                           {"compiler_runs", variant.compilerRuns},
                           {"run_seconds", variant.runSeconds},
                           {"gb_per_second", report.bandwidth(variant) / 1e9}};
  }
  if (!report.errors.empty()) json["errors"] = report.errors;
  if (report.variants.size() == 2) json["speedup"] = report.speedup();
  fmt::print("{}\n", json.dump(2));
}

void printTable(const Report& report, Device device) {
  constexpr std::string_view kRow = "{:<8}{:>8}{:>22}{:>16}{:>9}{:>9}\n";
  fmt::print(kRow, "", "kernels", "compile", "run", "GB/s", "of copy");
  for (const Variant& variant : report.variants) {
    const bool cached = variant.compilerRuns == 0 && variant.kernels > 0;
    fmt::print(kRow, variant.label, variant.kernels,
               fmt::format("{}{:.1f} ms", cached ? "(cached) " : "", variant.compileSeconds * 1e3),
               fmt::format("{:.2f} us", variant.runSeconds * 1e6),
               fmt::format("{:.1f}", report.bandwidth(variant) / 1e9),
               fmt::format("{:.0f}%", 100 * report.bandwidth(variant) / report.copyBandwidth));
  }
  fmt::print("\nInputs and outputs are {} bytes. A copy on {} runs at {:.1f} GB/s.\n", report.bytes,
             str(device), report.copyBandwidth / 1e9);
  for (size_t index = 0; index < report.errors.size(); ++index)
    fmt::print("The relative error of output{} against exact is {:.1e}.\n", index, report.errors[index]);
  if (report.variants.size() == 2) {
    fmt::print("Fused is {:.2f}x as fast as unfused.\n", report.speedup());
  } else {
    fmt::print("Unset FRIT_FUSER and PYTORCH_TENSOREXPR to compare fused with unfused.\n");
  }
}

}  // namespace

void bench(const Request& request, bool json) {
  const Job job = loadJob(request, Purpose::Run);
  Report report = measure(job, request.device);
  if (request.precision != Precision::Exact)
    report.errors = errorsAgainstExact(job, *report.variants[0].fusion);
  json ? printJson(report, request.device) : printTable(report, request.device);
}

}  // namespace frit::cli
