#pragma once

#include "fuse/schedule.h"

namespace frit {

/// Sorts a kernel's axes by stride, merges those that are contiguous in every form, and unrolls those that
/// are too short to vectorise. Graphs of many shapes and ranks thus come down to one kernel.
void normalize(FusedKernel& kernel);

}  // namespace frit
