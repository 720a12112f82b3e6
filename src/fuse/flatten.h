// Turns a group, with all that is inlined into its members, into one list of instructions.
#pragma once

#include "fuse/memory.h"

namespace frit {

FusedKernel flattenGroup(const Partition& partition, Group group);

}  // namespace frit
