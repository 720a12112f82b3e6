// The probes, as each compiler on this machine builds them for each instruction set.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "jit/host_compiler.h"
#include "prelude/probe.h"

namespace frit::test {

struct ProbeBuild {
  std::string name;
  int vectorBytes = 0;
  std::vector<LoadedKernel> code;
  std::map<std::string, void*> probes;

  template <class Signature>
  Signature* find(const std::string& probe) const {
    return reinterpret_cast<Signature*>(probes.at(probe));
  }

  /// `widest` is the size of the widest type that the probe handles.
  int lanes(Width width, int64_t widest) const {
    if (width == Width::Single) return 1;
    return vectorBytes / (width == Width::Half || widest == 8 ? 8 : 4);
  }
};

/// Those that this processor can run. The others are compiled too, and an error in them is thrown.
const std::vector<ProbeBuild>& probeBuilds();

/// The preludes' name for a dtype.
std::string elementName(DType dtype);

/// The values that a ValueProbe is given, or gives.
class Column {
 public:
  Column(DType dtype, int64_t count) : dtype_(dtype), count_(count), bytes_(count * elementSize(dtype)) {}

  DType dtype() const { return dtype_; }
  int64_t count() const { return count_; }
  unsigned char* data() { return bytes_.data(); }
  const unsigned char* data() const { return bytes_.data(); }
  Scalar operator[](int64_t index) const { return readElement(data(), dtype_, index); }

 private:
  DType dtype_;
  int64_t count_;
  std::vector<unsigned char> bytes_;
};

/// Every pair of special values, and then random ones: any bit pattern, and numbers of many sizes.
std::pair<Column, Column> sampleOperands(DType dtype, int64_t count);

Column runProbe(const ProbeBuild& build, const std::string& name, Width width, const Column& a,
                const Column& b, DType result);

/// Equal in every bit, or both NaN.
bool sameValue(DType dtype, Scalar a, Scalar b);

}  // namespace frit::test
