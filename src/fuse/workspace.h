// Gives each temporary buffer a part of the workspace that is free for as long as kernels use it.
#pragma once

#include "fuse/schedule.h"

namespace frit {

/// Sets the buffers' offsets, and the workspace's size. If it `overwrites`, a map or an epilogue may store a
/// result where an operand was that nothing needs later, since that memory is in the cache already.
void shareWorkspace(Schedule& schedule, bool overwrites = false);

}  // namespace frit
