// Hands contractions to cuBLASLt and cuDNN. The library writes the sums, and a generated map is the epilogue.
#pragma once

#include <optional>

#include "backend/cuda/kernels/steps.h"
#include "base/error.h"

namespace frit::cuda {

/// Adds nothing, and returns false, if no library is there that takes the kernel.
bool addLibrarySteps(const FusedKernel& kernel, StepContext& context);

/// Where a library should write the sums with these strides along the parallel axes: into the kernel's own
/// output if there is no epilogue and the strides agree, and otherwise into scratch memory.
Form placeSums(const Product& product, const Shape& strides, StepContext& context);

// Each adds the steps that compute the sums and returns their place, or declines. A factor that is no matrix
// is first copied into one; only if `mayUnfold` may that repeat elements, as the windows of an image do.
std::optional<Form> addMatmulStep(Product product, bool mayUnfold, StepContext& context);
std::optional<Form> addConvolutionStep(const Product& product, StepContext& context);

/// The factors 1 and 0 in `sums = 1 * product + 0 * sums`, which both libraries take by address.
const void* oneOf(DType dtype);
const void* zeroOf(DType dtype);

/// The one `Library` of a GPU, which is made with its context current. Null, after a warning, if that fails.
template <class Library>
Library* libraryFor(const Gpu& gpu) {
  static std::mutex mutex;
  static auto& libraries = *new std::unordered_map<int, Library*>;  // the driver may be gone at exit
  const std::lock_guard lock(mutex);
  const auto [entry, isNew] = libraries.try_emplace(gpu.index());
  try {
    if (isNew) entry->second = new Library(gpu);
  } catch (const Error& error) {
    warnOnce(fmt::format("{}; slower generated kernels take its place", error.what()));
  }
  return entry->second;
}

}  // namespace frit::cuda
