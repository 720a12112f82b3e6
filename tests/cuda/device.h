// cuda_tests runs these tests on the emulator, and gpu_tests on a real GPU, with FRIT_REAL_GPU defined.
#pragma once

#include <doctest/doctest.h>

#include "support/fixtures.h"
#include "support/kernel_forms.h"
#include "support/tensors.h"

namespace frit::test {

/// A copy on the device that keeps the strides, and the distance from a multiple of 16 bytes.
Tensor uploadAsItLies(const Tensor& tensor, Device device = Device::cuda());

/// Runs the graph on the GPU, checks its outputs and its inputs against the interpreter's, and returns the
/// kernels' text.
std::string checkOnGpu(const Graph& graph, const std::vector<Tensor>& inputs, const Tolerance& tolerance = {},
                       Device device = Device::cuda());

}  // namespace frit::test
