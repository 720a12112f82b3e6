#include "fuse/schedule.h"

#include <utility>

#include "fuse/flatten.h"
#include "fuse/normalize.h"
#include "fuse/routine.h"
#include "fuse/workspace.h"

namespace frit {

int64_t FusedKernel::footprint(const Form& form) const {
  int64_t count = 1;
  for (size_t axis = 0; axis < extents.size(); ++axis) count *= form.strides[axis] != 0 ? extents[axis] : 1;
  return count;
}

std::vector<Launch> Schedule::launches() const {
  std::vector<Launch> all;
  auto first = kernels.begin();
  for (auto kernel = first; kernel != kernels.end(); ++kernel) {
    if (!kernel->linked) all.emplace_back(std::exchange(first, kernel + 1), kernel + 1);
  }
  return all;
}

Schedule fuse(const Program& program, std::vector<Result> results, bool fusing, bool prologues) {
  Partition partition{.stages = program.stages()};
  std::erase_if(results, [](const Result& result) { return result.value.numel() == 0; });

  // Each result needs a stage of its own, to be computed straight into its memory.
  std::vector<int> wanted;
  std::vector<bool> taken(partition.stages.size());
  for (Result& result : results) {
    int id = result.value->id;
    if (isLeaf(*partition.stages[id]) || taken[id]) {
      id = partition.addCopy(partition.stages[id]);
    } else {
      taken[id] = true;
    }
    result.value = partition.stages[id];
    wanted.push_back(id);
  }

  Schedule schedule;
  partition.roots = chooseRoots(partition.stages, wanted, fusing, prologues);
  partition.groups = formGroups(partition.stages, partition.roots, fusing);
  planMemory(partition, results, schedule);
  for (Group& group : partition.groups) {
    if (group.kind == FusedKernel::Kind::Routine) {
      schedule.kernels.push_back(describeRoutine(partition, group));
    } else {
      normalize(schedule.kernels.emplace_back(flattenGroup(partition, std::move(group))));
    }
  }
  shareWorkspace(schedule);
  return schedule;
}

}  // namespace frit
