#include "runtime/control/segments.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/tensor.h"
#include "fuse/inlining.h"
#include "runtime/control/loop.h"

namespace frit {
namespace {

/// Finds a stage in the memory of an argument or a constant, if it is one or a strided view of one.
std::optional<CutOperand> findInMemory(const Program& program, const StageRef& tensor) {
  const Stage* stage = &*program.stages()[tensor->id];
  Indices position = variables(tensor.shape());
  while (isView(*stage)) {
    position = substitute(stage->body->indices, position);
    stage = &*program.stages()[stage->body->stage->id];
  }
  if (!isLeaf(*stage) || stage->argument >= kRandomKeyArgument) return std::nullopt;
  const Index offset = linearize(position, stage->strides);
  Shape strides(tensor.shape().size());
  for (size_t dim = 0; dim < strides.size(); ++dim) strides[dim] = offset.coefficient(static_cast<int>(dim));
  if (!offset.isAffine() || std::ranges::any_of(strides, [](int64_t stride) { return stride < 0; }))
    return std::nullopt;
  CutOperand operand{.type = {tensor.shape(), tensor.dtype(), tensor->quantization},
                     .strides = std::move(strides),
                     .argument = stage->argument,
                     .offset = offset.constant() * elementSize(tensor.dtype())};
  // A whole weight stays itself, and so shares its packed forms with other plans.
  if (stage->tensor)
    operand.constant =
        stage->id == tensor->id ? *stage->tensor : operand.at(stage->tensor->data(), stage->tensor->device());
  return operand;
}

/// By id: whether a stage is one of `roots` or lies on the way to one, where ways end at the stages that
/// `stop`.
std::vector<bool> reachedFrom(const Program& program, const std::vector<StageRef>& roots,
                              const std::function<bool(int)>& stop) {
  std::vector<bool> reached(program.stages().size());
  for (const StageRef& root : roots) {
    if (root->id >= 0) reached[root->id] = true;
  }
  for (auto id = static_cast<int>(reached.size()); id-- > 0;) {
    if (!reached[id] || stop(id)) continue;
    for (const int source : sourceIds(*program.stages()[id])) reached[source] = true;
  }
  return reached;
}

/// The arguments that `wanted` are computed from.
std::vector<int> argumentsRead(const Program& program, const std::vector<StageRef>& wanted) {
  const std::vector<bool> reached = reachedFrom(program, wanted, [](int) { return false; });
  std::vector<int> arguments;
  for (const StageRef& stage : program.stages()) {
    if (reached[stage->id] && stage->argument >= 0) arguments.push_back(stage->argument);
  }
  return arguments;
}

}  // namespace

Tensor CutOperand::at(void* address, Device device) const {
  const Tensor view =
      Tensor::wrap(static_cast<char*>(address) + offset, type.shape, strides, type.dtype, device);
  return isQuantized(type.dtype) ? view.withQuantization(type.quantization) : view;
}

std::vector<StageRef> stagesToStore(const Program& program, const Cut& cut) {
  const std::vector<StageRef>& stages = program.stages();
  const std::vector<bool> computed = reachedFrom(program, cut.operands, [](int) { return false; });
  // A view costs nothing to compute again. What the cut does not need waits for the segment that does.
  const auto isWorthStoring = [&](int id) {
    return computed[id] && !isLeaf(*stages[id]) && !isView(*stages[id]);
  };
  const std::vector<bool> readLater = reachedFrom(program, cut.live, isWorthStoring);
  std::vector<StageRef> wanted = cut.operands;
  for (const StageRef& stage : stages) {
    if (readLater[stage->id] && isWorthStoring(stage->id)) wanted.push_back(stage);
  }
  return wanted;
}

void StoredStages::supply(Program& program) const {
  for (int id = 0; id < std::ssize(program.stages()); ++id) {
    const Stage& stage = *program.stages()[id];
    if (stage.argument >= kFirstLoopResultArgument) {
      const size_t number = stage.argument - kFirstLoopResultArgument;
      if (number < loopResults_.size()) program.supply(id, loopResults_[number]);
    } else if (stage.argument >= kRandomKeyArgument) {
      program.supply(id, inputs_ + stage.argument - kRandomKeyArgument);
    } else if (const auto stored = stages_.find(stage.digest); stored != stages_.end() && !isLeaf(stage)) {
      program.supply(id, stored->second);
    }
  }
}

// A loop hands its operands to kernels as they lie. On a GPU, nothing but a segment's kernel can gather a
// carried tensor's elements, or fetch those of a `float` argument or of a constant on the host.
bool StoredStages::serves(const CutOperand& place, size_t position, const Cut& cut,
                          std::span<const ArgumentFacts> facts) const {
  if (device_.kind == Device::CPU) return true;
  if (!place.constant && place.argument < inputs_ + kRandomKeyWords &&
      (place.argument >= inputs_ || facts[place.argument].isScalar)) {
    return false;
  }
  if (!cut.loop || position == 0 || position > cut.loop->carried + cut.loop->sliced) return true;
  return (!place.constant || place.constant->device() == device_) &&
         (position > cut.loop->carried || place.strides == contiguousStrides(place.type.shape));
}

std::vector<Result> StoredStages::store(const Program& program, const std::vector<StageRef>& wanted,
                                        const Cut& cut, std::span<const ArgumentFacts> facts,
                                        Segment& segment) {
  const int firstNew = arguments_;
  std::vector<Result> results;
  for (const StageRef& tensor : wanted) {
    std::optional<CutOperand> place = findInMemory(program, tensor);
    if (!place || !serves(*place, &tensor - wanted.data(), cut, facts)) {
      const auto [entry, isNew] = stages_.try_emplace(tensor->digest, arguments_);
      place = {.type = {tensor.shape(), tensor.dtype(), tensor->quantization},
               .strides = contiguousStrides(tensor.shape()),
               .argument = entry->second};
      if (isNew) {
        results.push_back({program.stages()[tensor->id], arguments_++, place->strides});
        segment.stored.push_back(place->type);
      }
    }
    if (segment.operands.size() < cut.operands.size()) segment.operands.push_back(std::move(*place));
  }
  for (size_t k = 0; cut.loop && k < cut.loop->carried + cut.loop->joined; ++k)
    loopResults_.push_back(arguments_++);
  segment.uses = argumentsRead(program, wanted);
  for (int argument = firstNew; argument < arguments_; ++argument) segment.uses.push_back(argument);
  return results;
}

void releaseAfterLastUse(std::vector<Segment>& segments, const Program& rest) {
  std::vector<StageRef> results = rest.outputs;
  for (const WriteBack& write : rest.writeBacks) results.push_back(write.value);
  const std::vector<int> last = argumentsRead(rest, results);
  std::unordered_set<int> needed(last.begin(), last.end());
  for (auto segment = segments.rbegin(); segment != segments.rend(); ++segment) {
    std::ranges::copy_if(segment->uses, std::back_inserter(segment->releases),
                         [&](int argument) { return needed.insert(argument).second; });
  }
}

Progress::Progress(std::span<void* const> inputs, CallMemory::Spare& spare, Queue queue)
    : memory_(spare, queue), addresses_(inputs.begin(), inputs.end()) {
  for (double& word : key_) addresses_.push_back(&word);
}

void Progress::needKey() {
  if (!std::exchange(hasKey_, true)) key_ = drawRandomKey();
}

void Progress::hold(Tensor tensor) {
  addresses_.push_back(tensor.data());
  held_.emplace(addresses_.size() - 1, std::move(tensor));
}

void Progress::run(const Segment& segment) {
  for (const ValueType& type : segment.stored) hold(memory_.allocate(type.shape, type.dtype));
  if (segment.executable) segment.executable->run(addresses_, memory_.queue().stream);
  std::vector<Tensor> operands;
  operands.reserve(segment.operands.size());
  for (const CutOperand& operand : segment.operands)
    operands.push_back(operand.constant ? *operand.constant
                                        : operand.at(addresses_[operand.argument], memory_.queue().device));

  Shape answer;
  if (!segment.loop) {
    const Tensor values = contiguous(operands[0].to(Device::cpu()));
    for (int64_t k = 0; k < values.numel(); ++k)
      answer.push_back(readElement(values.data(), storageType(values.dtype()), k).bits);
  } else {
    for (const Tensor& result : segment.loop->run(operands, memory_)) {
      answer.insert(answer.end(), {static_cast<int64_t>(result.dtype()), std::ssize(result.sizes())});
      answer.insert(answer.end(), result.sizes().begin(), result.sizes().end());
      hold(result);
    }
  }
  if (!segment.loop || !segment.loop->knowsResults()) answers_.push_back(std::move(answer));
  for (const int argument : segment.releases) held_.erase(argument);
}

}  // namespace frit
