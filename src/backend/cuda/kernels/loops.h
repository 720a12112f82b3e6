// Puts a kernel together from the templates: a map, a tiled map, a reduction, a scan or a scatter.
#pragma once

#include "backend/cuda/kernels/params.h"
#include "backend/cuda/kernels/tuning.h"

namespace frit::cuda {

/// Drivers before CUDA 12.1 pass at most 4,096 bytes. Larger parameters are read from a table in memory.
constexpr size_t kMaxParamWords = 512;

/// Also gathers the kernel's parameters. A split reduction takes its scratch memory from `context`.
KernelSource printKernel(const FusedKernel& kernel, const Tuning& tuning, StepContext& context,
                         Params& params);

}  // namespace frit::cuda
