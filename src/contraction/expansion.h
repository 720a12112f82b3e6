// Finds an *expansion*: a product whose large result only a depthwise convolution reads, as in the blocks of
// mobile networks. A back end may then compute that result a few lines at a time.
#pragma once

#include "fuse/schedule.h"

namespace frit {

/// Links the two kernels of each. Their temporary keeps its memory, so they can still run one after the
/// other.
void linkExpansions(Schedule& schedule);

}  // namespace frit
