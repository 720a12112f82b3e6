#include "samples.h"

#include <cstring>
#include <map>

namespace frit::python {
namespace {

/// Each sample may miss the cache on every call. An optimiser's step or a load changes nearly all elements.
constexpr int64_t kSamplesPerTensor = 16;

class Samples {
 public:
  void add(nb::handle object) {
    const Tensor tensor = importTensor(object);
    if (tensor.device().kind != Device::CPU) return;
    if (!held_.emplace(std::pair(tensor.data(), tensor.sizes()), tensor).second) return;
    const int64_t count = std::min(tensor.numel(), kSamplesPerTensor);
    const int64_t bytes = elementSize(tensor.dtype());
    for (int64_t sample = 0; sample < count; ++sample) {
      // From the first element to the last. Such a step seldom stays in one column.
      int64_t position = count == 1 ? 0 : sample * (tensor.numel() - 1) / (count - 1);
      int64_t offset = 0;
      for (size_t dim = tensor.sizes().size(); dim-- > 0; position /= tensor.sizes()[dim])
        offset += position % tensor.sizes()[dim] * tensor.strides()[dim];
      Sample& added =
          samples_.emplace_back(Sample{static_cast<const char*>(tensor.data()) + offset * bytes, bytes});
      added.bits = added.read();
    }
  }

  bool changed() const {
    uint64_t differences = 0;
    for (const Sample& sample : samples_) differences |= sample.bits ^ sample.read();
    return differences != 0;
  }

 private:
  struct Sample {
    const char* address;
    int64_t bytes;
    uint64_t bits = 0;

    uint64_t read() const {
      uint64_t now = 0;
      std::memcpy(&now, address, bytes);
      return now;
    }
  };

  std::map<std::pair<void*, std::vector<int64_t>>, Tensor> held_;  ///< They keep the addresses valid.
  std::vector<Sample> samples_;
};

}  // namespace

void bindSamples(nb::module_& module) {
  nb::class_<Samples>(module, "Samples")
      .def(nb::init())
      .def("add", &Samples::add)
      .def("changed", &Samples::changed);
}

}  // namespace frit::python
