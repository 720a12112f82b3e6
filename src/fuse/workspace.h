// Gives each temporary buffer a part of the workspace that is free for as long as kernels use it.
#pragma once

#include "fuse/schedule.h"

namespace frit {

/// Sets the buffers' offsets, and the workspace's size.
void shareWorkspace(Schedule& schedule);

}  // namespace frit
