#include "fuse/routine.h"

namespace frit {
namespace {

void addMatrixSlot(const Partition& partition, int id, Op access, FusedKernel& kernel) {
  const StageRef tensor = partition.stages[id];
  Indices position = variables(tensor.shape());
  // Views with affine indices are all that is inlined into a routine.
  while (partition.locations[id].buffer < 0) {
    const Expr& load = partition.stages[id]->body;
    position = substitute(load->indices, position);
    id = load->stage->id;
  }
  const Index offset = linearize(position, partition.locations[id].strides);
  Shape sizes = tensor.shape();
  Shape strides(sizes.size());
  for (size_t dim = 0; dim < sizes.size(); ++dim) strides[dim] = offset.coefficient(static_cast<int>(dim));
  const auto batch = static_cast<ptrdiff_t>(kernel.parallelAxes);
  const size_t missing = kernel.parallelAxes + 2 - sizes.size();
  sizes.insert(sizes.begin() + batch, missing, 1);
  strides.insert(strides.begin() + batch, missing, 0);

  kernel.code.push_back(
      {.op = access, .dtype = tensor.dtype(), .slot = static_cast<int>(kernel.forms.size())});
  kernel.forms.push_back({partition.locations[id].buffer, offset.constant(), std::move(strides)});
  kernel.parameters.insert(kernel.parameters.end(),
                           {Scalar::ofInteger(sizes[batch]), Scalar::ofInteger(sizes.back())});
}

}  // namespace

FusedKernel describeRoutine(const Partition& partition, const Group& group) {
  const Stage& stage = *partition.stages[group.members[0].stage];
  FusedKernel kernel{.kind = FusedKernel::Kind::Routine,
                     .routine = stage.routine,
                     .extents = {stage.shape.begin(), stage.shape.begin() + stage.axis},
                     .parallelAxes = static_cast<size_t>(stage.axis),
                     .origins = {stage.origin},
                     .ending = "a routine is a kernel of its own"};
  for (const Expr& operand : stage.operands) addMatrixSlot(partition, operand->stage->id, Op::Load, kernel);
  addMatrixSlot(partition, stage.id, Op::Store, kernel);
  for (const int64_t setting : stage.settings) kernel.parameters.push_back(Scalar::ofInteger(setting));
  return kernel;
}

}  // namespace frit
