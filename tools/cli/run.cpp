// `frit run` and `frit explain`.
#include <frit/io.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/tensor.h"
#include "inputs.h"
#include "onnx/model.h"
#include "runtime/reports/inspect.h"

namespace frit::cli {
namespace {

constexpr int64_t kElementsShown = 6;

std::string showElement(const Tensor& tensor, int64_t offset) {
  const Scalar value = readElement(tensor.data(), tensor.dtype(), offset);
  return isFloating(tensor.dtype()) ? fmt::format("{:g}", value.real()) : std::to_string(value.integer());
}

/// The range and the mean of the elements other than NaNs, and the count of those.
std::string statistics(const Tensor& tensor) {
  const DType dtype = storageType(tensor.dtype());
  double least = INFINITY;
  double greatest = -INFINITY;
  double sum = 0;
  int64_t nans = 0;
  for (int64_t offset = 0; offset < tensor.numel(); ++offset) {
    const double value = convert(readElement(tensor.data(), dtype, offset), dtype, DType::Float64).real();
    if (std::isnan(value)) {
      ++nans;
      continue;
    }
    least = std::min(least, value);
    greatest = std::max(greatest, value);
    sum += value;
  }
  const auto numbers = static_cast<double>(tensor.numel() - nans);
  const std::string range = fmt::format("  min {:g}  max {:g}  mean {:g}", least, greatest, sum / numbers);
  return (numbers > 0 ? range : "") + (nans > 0 ? fmt::format("  {} NaN", nans) : "");
}

void printSummary(const std::string& label, const Tensor& tensor) {
  std::string first;
  for (int64_t offset = 0; offset < std::min(tensor.numel(), kElementsShown); ++offset) {
    first += (offset == 0 ? "" : ", ") + showElement(tensor, offset);
  }
  const auto [scale, zeroPoint] = tensor.quantization();
  fmt::print("{}: {} {}{}{}\n  [{}{}]\n", label, name(tensor.dtype()), str(tensor.sizes()),
             isQuantized(tensor.dtype()) ? fmt::format("  scale {}  zero point {}", scale, zeroPoint) : "",
             statistics(tensor), first, tensor.numel() > kElementsShown ? ", ..." : "");
}

/// Lists an ONNX model's inputs and outputs. Returns whether there are sizes to plan with.
bool describeModel(const Request& request) {
  const onnx::Model model(request.graph);
  fmt::print("{}\n", model.describe());
  const auto isFixed = [](const onnx::proto::Port& input) {
    return input.type.shape && std::ranges::count(*input.type.shape, -1, &onnx::proto::Dimension::size) == 0;
  };
  if (!request.files.empty() || std::ranges::all_of(model.inputs(), isFixed)) return true;
  model.graph();  // fails if the model is not supported
  fmt::print("Its sizes are not fixed. Give example inputs to see its kernels.\n");
  return false;
}

}  // namespace

std::vector<std::string> outputNames(const std::string& path, size_t count) {
  std::vector<std::string> names;
  if (onnx::isModelPath(path)) {
    const onnx::Model model(path);
    for (const auto& [name, type] : model.contents().graph.outputs) {
      if (!type.isSequence && !type.isOptional && std::ranges::count(names, name) == 0)
        names.emplace_back(name);
    }
  }
  if (names.size() != count) names.clear();
  while (names.size() < count) names.push_back(fmt::format("output{}", names.size()));
  return names;
}

void run(const Request& request, const std::string& output) {
  const Job job = loadJob(request, Purpose::Run);
  const std::vector<Tensor> results = getOrCompile(job.graph, job.arguments)->run(job.arguments);
  std::map<std::string, Tensor> named;
  const std::vector<std::string> names = outputNames(request.graph, results.size());
  for (const Tensor& result : results) {
    const std::string& label = names[named.size()];
    named.emplace(label, result);
    if (output.empty()) printSummary(label, result.to(Device::cpu()));
  }
  if (output.ends_with(".safetensors")) saveSafetensors(output, named);
  if (output.ends_with(".npy")) {
    if (results.size() != 1) {
      fail("{}: a .npy file holds one tensor, but the graph has {} outputs; use .safetensors", output,
           results.size());
    }
    saveNpy(output, results[0]);
  }
}

void explain(const Request& request, Explanation explanation, const std::string& arch) {
  if (explanation == Explanation::Groups && onnx::isModelPath(request.graph) && !describeModel(request))
    return;
  const Job job = loadJob(request, Purpose::Plan);
  const Inspection inspection = inspect(FusionCompiler(), job.graph, job.arguments, request.device, arch);
  switch (explanation) {
    case Explanation::Groups: fmt::print("{}", inspection.groups); break;
    case Explanation::Source: fmt::print("{}", inspection.source); break;
    case Explanation::Dot: fmt::print("{}", inspection.dot); break;
  }
}

}  // namespace frit::cli
