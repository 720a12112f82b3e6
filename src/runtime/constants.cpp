#include "runtime/constants.h"

#include <algorithm>

#include "fuse/inlining.h"
#include "interp/interpreter.h"

namespace frit {
namespace {

/// Less work than this takes the interpreter less time than the compiler needs to start.
constexpr int64_t kMaxInterpretedElements = 1 << 19;

/// A narrow weight with this many elements is not widened beforehand. Its readers do that as they go.
constexpr int64_t kMinNarrowWeight = 256;

struct Foldable {
  std::vector<StageRef> stages;  ///< The constant stages that a kernel would read.
  int64_t work = 0;
  Device device;
};

Foldable findFoldable(const Program& program) {
  const std::vector<StageRef>& stages = program.stages();
  Foldable foldable;
  // The elements of bound tensors that each stage comes from, or 0 if it is not constant. A stage that
  // outgrows them is a broadcast, and is cheaper to compute than to keep.
  std::vector<int64_t> bound(stages.size());
  std::vector<int64_t> boundBytes(stages.size());
  std::vector<std::vector<int>> sources(stages.size());
  for (const StageRef& stage : stages) {
    if (stage->tensor && stage->tensor->device().kind != Device::CPU)
      foldable.device = stage->tensor->device();
    int64_t total = stage->tensor ? stage.numel() : 0;
    sources[stage->id] = sourceIds(*stage);
    for (const int source : sources[stage->id]) total = std::min(total + bound[source], kMaxElements);
    int64_t& bytes = boundBytes[stage->id] = stage->tensor ? stage.numel() * elementSize(stage.dtype()) : 0;
    for (const int source : sources[stage->id])
      bytes = std::min(bytes + boundBytes[source], 8 * kMaxElements);
    const bool isConstant =
        std::ranges::all_of(sources[stage->id], [&](int source) { return bound[source] > 0; });
    if (isConstant && (stage.numel() <= total || isView(*stage))) bound[stage->id] = total;
  }

  std::vector<bool> live(stages.size());
  std::vector<bool> readAtRunTime(stages.size());
  for (const StageRef& output : program.outputs) live[output->id] = readAtRunTime[output->id] = true;
  for (const WriteBack& write : program.writeBacks)
    live[write.value->id] = readAtRunTime[write.value->id] = true;
  for (size_t id = stages.size(); id-- > 0;) {
    if (!live[id] || isLeaf(*stages[id])) continue;
    const int64_t count = stages[id].numel();
    const bool widens = stages[id]->kind == Stage::Kind::Compute && count >= kMinNarrowWeight &&
                        2 * count * elementSize(stages[id].dtype()) > 3 * boundBytes[id];
    const bool folds = bound[id] > 0 && !isView(*stages[id]) && !widens;
    if (folds) foldable.work += numel(stages[id]->domain);
    if (folds && readAtRunTime[id]) foldable.stages.push_back(stages[id]);
    for (const int source : sources[id]) {
      live[source] = true;
      if (readAtRunTime[id] && !folds) readAtRunTime[source] = true;
    }
  }
  return foldable;
}

std::vector<Tensor> evaluateConstants(const Program& program, const Foldable& foldable, Devices& devices) {
  // A built library has the kernels for this too.
  const bool isQuick = foldable.work <= kMaxInterpretedElements && devices.constants == nullptr;
  if (foldable.device.kind == Device::CPU && (isQuick || !devices.mayCompile())) {
    return interpret(program, foldable.stages, {});
  }
  std::vector<Tensor> values;
  std::vector<Result> results;
  std::vector<void*> addresses;
  for (const StageRef& stage : foldable.stages) {
    const Tensor value = Tensor::empty(stage.shape(), stage.dtype(), foldable.device);
    results.push_back({stage, static_cast<int>(values.size()), value.strides()});
    addresses.push_back(value.data());
    values.push_back(isQuantized(stage.dtype()) ? value.withQuantization(stage->quantization) : value);
  }
  const BackendJob job{fuse(program, results, true), foldable.device,
                       std::vector<ArgumentFacts>(values.size()), program.file, program.origins};
  const auto executable = devices.compile(job);
  if (!executable) return interpret(program, foldable.stages, {});
  synchronize(foldable.device);  // any stream may still be writing the weights
  executable->run(addresses, nullptr);
  synchronize(foldable.device);
  return values;
}

}  // namespace

std::vector<std::shared_ptr<const Tensor>> FoldedConstants::fold(Program& program, Devices& devices) {
  if (std::ranges::none_of(program.stages(), [](const StageRef& stage) { return stage->tensor.has_value(); }))
    return {};
  Foldable foldable = findFoldable(program);
  const std::vector<StageRef> wanted = foldable.stages;

  std::unordered_map<int, std::shared_ptr<const Tensor>> values;
  std::unique_lock lock(mutex_);
  std::erase_if(values_, [](const auto& entry) { return entry.second.expired(); });
  std::erase_if(foldable.stages, [&](const StageRef& stage) {
    std::shared_ptr<const Tensor>& value = values[stage->id] = values_[stage->digest].lock();
    if (!value && devices.constants != nullptr) value = devices.constants->find(stage->digest);
    return value != nullptr;
  });
  lock.unlock();
  if (!foldable.stages.empty()) {
    // Threads may compute the same value side by side. All then keep the first.
    const std::vector<Tensor> computed = evaluateConstants(program, foldable, devices);
    const std::lock_guard publishing(mutex_);
    for (size_t k = 0; k < computed.size(); ++k) {
      std::weak_ptr<const Tensor>& known = values_[foldable.stages[k]->digest];
      std::shared_ptr<const Tensor>& value = values[foldable.stages[k]->id] = known.lock();
      if (!value) known = value = std::make_shared<const Tensor>(computed[k]);
    }
  }
  std::vector<std::shared_ptr<const Tensor>> held;
  for (const StageRef& stage : wanted) {
    if (devices.constants != nullptr) devices.constants->note(stage->digest, values[stage->id]);
    program.fold(stage->id, *held.emplace_back(values[stage->id]));
  }
  return held;
}

}  // namespace frit
