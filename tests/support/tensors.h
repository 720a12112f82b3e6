// Small helpers for tests of the public interface.
#pragma once

#include <frit/frit.h>

#include <string>
#include <vector>

namespace frit::test {

/// A contiguous tensor whose element k is `start + step * (k % 97)`.
Tensor ramp(const std::vector<int64_t>& sizes, DType dtype = DType::Float32, double start = 0,
            double step = 1);
/// A view of `base`, which it keeps alive.
Tensor viewOf(const Tensor& base, const std::vector<int64_t>& sizes, const std::vector<int64_t>& strides,
              int64_t offset = 0);
/// The elements in row-major order.
std::vector<double> valuesOf(const Tensor& tensor);
/// One of tools/bench/graphs.
Graph workloadGraph(const std::string& name);

/// One that has neither a host compiler nor a cache, and so interprets.
const FusionCompiler& interpreting();

/// How much a counter has gone up since this was made.
class CounterDelta {
 public:
  explicit CounterDelta(std::string name) : name_(std::move(name)), start_(counters()[name_]) {}
  int64_t operator()() const { return counters()[name_] - start_; }

 private:
  std::string name_;
  int64_t start_;
};

/// A new folder, removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  /// The environment's configuration, with this folder as the disk cache.
  Config config() const;

 private:
  std::string path_;
};

}  // namespace frit::test
