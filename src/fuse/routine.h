// Restates a routine as a kernel.
#pragma once

#include "fuse/memory.h"

namespace frit {

/// The kernel has a slot for each operand and then one for the result, and its axes are the routine's batch.
/// At each position of those a slot is a matrix: its form has two more strides, down and across. The
/// parameters are the rows and the width of each slot in turn, and then the routine's settings.
FusedKernel describeRoutine(const Partition& partition, const Group& group);

}  // namespace frit
