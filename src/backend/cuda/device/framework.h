// What a call of callForFramework changes on its thread. See backend.h.
#pragma once

#include "backend/cuda/backend.h"
#include "backend/cuda/device/gpu.h"

namespace frit::cuda {

/// The framework's allocator, or null.
const Allocator* frameworkAllocator();
/// Says that kernels with checks have been queued. The GPU's context is current.
void noteChecks(Gpu& gpu, CUstream stream);

}  // namespace frit::cuda
