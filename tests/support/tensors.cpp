#include "support/tensors.h"

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/tensor.h"

namespace frit::test {

Tensor ramp(const Shape& sizes, DType dtype, double start, double step) {
  Tensor tensor = Tensor::empty(sizes, dtype);
  for (int64_t k = 0; k < tensor.numel(); ++k) {
    writeElement(tensor.data(), dtype, k,
                 convert(Scalar::ofReal(start + step * static_cast<double>(k % 97)), DType::Float64, dtype));
  }
  return tensor;
}

Tensor viewOf(const Tensor& base, const Shape& sizes, const Shape& strides, int64_t offset) {
  return Tensor::wrap(static_cast<char*>(base.data()) + offset * elementSize(base.dtype()), sizes, strides,
                      base.dtype(), {}, std::make_shared<Tensor>(base));
}

std::vector<double> valuesOf(const Tensor& tensor) {
  const Tensor dense = contiguous(tensor);
  std::vector<double> values(dense.numel());
  for (int64_t k = 0; k < dense.numel(); ++k)
    values[k] = convert(readElement(dense.data(), dense.dtype(), k), dense.dtype(), DType::Float64).real();
  return values;
}

const FusionCompiler& interpreting() {
  static const FusionCompiler compiler(Config{.cxx = "no-such-compiler", .cacheDir = "/dev/null"});
  return compiler;
}

Graph workloadGraph(const std::string& name) {
  return Graph::load(FRIT_SOURCE_DIR "/tools/bench/graphs/" + name + ".ir");
}

TemporaryFolder::TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "frit-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) fail("cannot make {}", path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Config TemporaryFolder::config() const {
  Config config = Config::fromEnv();
  config.cacheDir = path_;
  return config;
}

}  // namespace frit::test
