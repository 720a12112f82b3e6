// `frit run` and `frit explain`.
#include <frit/io.h>

#include <cmath>

#include "base/error.h"
#include "base/tensor.h"
#include "inputs.h"
#include "runtime/inspect.h"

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

}  // namespace

void run(const Request& request, const std::string& output) {
  const Job job = loadJob(request, Purpose::Run);
  const std::vector<Tensor> results = getOrCompile(job.graph, job.arguments)->run(job.arguments);
  std::map<std::string, Tensor> named;
  for (const Tensor& result : results) {
    const std::string label = fmt::format("output{}", named.size());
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
  const Job job = loadJob(request, Purpose::Plan);
  const Inspection inspection = inspect(FusionCompiler(), job.graph, job.arguments, request.device, arch);
  switch (explanation) {
    case Explanation::Groups: fmt::print("{}", inspection.groups); break;
    case Explanation::Source: fmt::print("{}", inspection.source); break;
    case Explanation::Dot: fmt::print("{}", inspection.dot); break;
  }
}

}  // namespace frit::cli
