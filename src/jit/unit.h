// Names kernels by their text, and lays them out in translation units.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "jit/host_compiler.h"

namespace frit {

/// Drops comments, blank lines and spaces at the ends of lines, for a key that the names in a graph do not
/// change.
std::string withoutComments(std::string_view source);

struct KeyedKernel {
  const KernelSource* source;
  Digest key;  ///< Of its preludes, its text and the toolchain.

  std::string symbol() const { return "frit_kernel_" + key.hex(); }
};

std::vector<KeyedKernel> keyKernels(const std::vector<KernelSource>& kernels, const Digest& toolchain);

/// The kernels of one translation unit.
using CompileUnit = std::vector<KeyedKernel>;

/// At most one unit for each core, of about equal size, and none too small to be worth a process.
std::vector<CompileUnit> splitIntoUnits(std::vector<KeyedKernel> kernels, size_t cores);
std::string sourceOfUnit(const CompileUnit& unit);

}  // namespace frit
