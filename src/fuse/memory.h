// Decides where each stored stage lives: in an argument, in the buffer of the stage that it updates, or in a
// temporary buffer of its own.
#pragma once

#include <vector>

#include "fuse/grouping.h"

namespace frit {

struct Location {
  int buffer = -1;  ///< -1 for a stage that is never in memory.
  Shape strides;
};

/// A program that is cut into groups.
struct Partition {
  StageTable stages;
  Roots roots;
  std::vector<Group> groups;
  std::vector<Location> locations;  ///< By stage id.

  /// Appends a stage that copies `source`, and returns its id.
  int addCopy(const StageRef& source);
};

/// Fills in the locations and the schedule's buffers. Where writing in place would destroy a value that is
/// still needed, it adds a group that copies.
void planMemory(Partition& partition, const std::vector<Result>& results, Schedule& schedule);

}  // namespace frit
