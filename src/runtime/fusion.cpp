#include "runtime/fusion.h"

#include <cstring>

#include "base/error.h"
#include "runtime/arguments.h"
#include "runtime/control/interrupt.h"
#include "runtime/reports/explain.h"

namespace frit {

struct CallLists {
  std::vector<int64_t> words;  ///< All that planning reads, but for floats and overlaps.
  std::vector<void*> addresses;
  std::vector<double> floats;
};

/// It borrows its thread's lists, so that a warm call allocates nothing. A call that starts within another,
/// as from a custom op's lowering, finds them gone and makes its own.
struct Fusion::Call : CallLists {
  Call(const AnnotatedGraph& annotated, Arguments inputs, std::optional<Arguments> outputs)
      : CallLists(std::move(spare())) {
    words.clear();
    addresses.clear();
    floats.clear();
    floats.reserve(inputs.size() + (outputs ? outputs->size() : 0));  // `addresses` points into it
    words.push_back(static_cast<int64_t>(inputs.size()) * 2 + (outputs ? 1 : 0));
    for (size_t position = 0; position < inputs.size(); ++position) {
      if (const Tensor* tensor = Internals::tensor(inputs, position)) {
        add(*tensor);
      } else {
        add(scalarInput(position < annotated.inputs.size() ? annotated.inputs[position] : InputKind{}, inputs,
                        position));
      }
    }
    for (size_t position = 0; outputs && position < outputs->size(); ++position) {
      const Tensor* tensor = Internals::tensor(*outputs, position);
      tensor != nullptr ? add(*tensor) : add(Internals::scalar(*outputs, position));
    }
  }
  Call(const Call&) = delete;
  ~Call() { spare() = std::move(*this); }

  std::unique_ptr<Progress> progress;  ///< Holds what the segments stored, if there are any.
  std::vector<Tensor> uploads;

  /// Puts the inputs that are on the CPU, and so of rank 0, on the queue's GPU.
  void upload(Arguments inputs, const Queue& queue) {
    for (size_t position = 0; position < inputs.size(); ++position) {
      const Tensor* tensor = Internals::tensor(inputs, position);
      if (tensor == nullptr || tensor->device().kind != Device::CPU) continue;
      int64_t word = 0;
      std::memcpy(&word, tensor->data(), elementSize(tensor->dtype()));
      addresses[position] = uploads.emplace_back(queue.allocate({}, DType::Int64)).data();
      queue.writeWord(addresses[position], word);
    }
  }

  static CallLists& spare() {
    thread_local CallLists lists;
    return lists;
  }

  void add(const Tensor& tensor) {
    const Device device = tensor.device();
    const bool aligned = device.kind == Device::CUDA && isAligned(tensor);
    const Shape& sizes = tensor.sizes();
    const Shape& strides = tensor.strides();
    words.push_back(static_cast<int64_t>(device.index) << 32 | static_cast<int64_t>(sizes.size()) << 16 |
                    static_cast<int64_t>(tensor.dtype()) << 8 | (tensor.isReadOnly() ? 8 : 0) |
                    device.kind << 2 | (aligned ? 2 : 0));
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      words.push_back(sizes[dim]);
      words.push_back(strides[dim]);
    }
    if (isQuantized(tensor.dtype())) {
      words.insert(words.end(),
                   {Scalar::ofReal(tensor.quantization().scale).bits, tensor.quantization().zeroPoint});
    }
    addresses.push_back(tensor.data());
  }

  void add(ScalarArgument scalar) {
    const bool isFloat = scalar.dtype == DType::Float64;
    words.insert(words.end(), {static_cast<int64_t>(scalar.dtype) << 8 | 1, isFloat ? 0 : scalar.value.bits});
    addresses.push_back(isFloat ? &floats.emplace_back(scalar.value.real()) : nullptr);
  }
};

Digest Fusion::planKey(Call& call, const std::vector<Overlap>& overlaps, bool withFloats) const {
  const size_t length = call.words.size();
  for (const Overlap& overlap : overlaps)
    call.words.insert(call.words.end(), {-1, overlap.written, overlap.other, overlap.distance});
  for (size_t k = 0; withFloats && k < call.floats.size(); ++k)
    call.words.insert(call.words.end(), {-2, Scalar::ofReal(call.floats[k]).bits});
  const Digest key = digestOf(call.words);
  call.words.resize(length);
  return key;
}

// Arguments are checked only here, when no plan has their key: a hit proves that they passed before.
std::shared_ptr<const Plan> Fusion::findPlan(Call& call, const CallArguments& passed) {
  if (auto known = plans_.find(planKey(call, passed.overlaps, readsFloats_))) return known;
  BackendJob job;
  auto plan =
      std::make_shared<const Plan>(makePlan(annotated_, passed, folded_, hasExample_ ? nullptr : &job));
  if (!hasExample_) {
    const std::lock_guard lock(exampleMutex_);
    if (!hasExample_) example_ = std::move(job);
    hasExample_ = true;
  }
  if (plan->readFloats) readsFloats_ = true;
  const int64_t cost = std::max(plan->ownBytes(), kPlanCacheBytes / kMaxPlans);
  return plans_.insert(planKey(call, passed.overlaps, readsFloats_), std::move(plan), cost);
}

std::shared_ptr<const Plan> Fusion::planCall(Call& call, CallArguments passed) {
  std::shared_ptr<const Plan> plan = findPlan(call, passed);
  if (!plan->extents.empty()) passed.overlaps = findOverlaps(plan->extents, call.addresses);
  if (!passed.overlaps.empty()) plan = findPlan(call, passed);
  for (Counter* counter : plan->counters) ++*counter;
  return plan;
}

std::shared_ptr<const Plan> Fusion::runSegments(Call& call, CallArguments passed, const Queue& queue) {
  std::shared_ptr<const Plan> plan = planCall(call, passed);
  if (queue.device.kind != Device::CPU) call.upload(passed.inputs, queue);
  if (!plan->stored) return plan;
  const auto inputs = static_cast<ptrdiff_t>(passed.inputs.size());
  Progress& progress = *(call.progress = std::make_unique<Progress>(std::span(call.addresses).first(inputs),
                                                                    spareMemory_, queue));
  while (true) {
    if (plan->random) progress.needKey();
    for (const Segment& segment : plan->segments) progress.run(segment);
    if (!plan->open) break;
    pollInterrupt();
    const Shape& answer = progress.answers().back();
    call.words.insert(call.words.end(), {-3, std::ssize(answer)});
    call.words.insert(call.words.end(), answer.begin(), answer.end());
    passed.answers = progress.answers();
    passed.stored = &plan->stored.value();
    plan = planCall(call, passed);
  }
  call.addresses.insert(call.addresses.begin() + inputs, progress.addresses().begin() + inputs,
                        progress.addresses().end());
  return plan;
}

std::shared_ptr<const Plan> Fusion::prepare(Arguments inputs, std::optional<Arguments> outputs) {
  Call call(annotated_, inputs, outputs);
  return findPlan(call, {inputs, outputs});
}

void Fusion::launch(Arguments inputs, Arguments outputs, void* stream) {
  Call call(annotated_, inputs, outputs);
  const std::shared_ptr<const Plan> plan = runSegments(call, {inputs, outputs}, {annotated_.device, stream});
  plan->executable->run(call.addresses, stream);
}

std::vector<Tensor> Fusion::run(Arguments inputs, void* stream) {
  Call call(annotated_, inputs, std::nullopt);
  const Queue queue{annotated_.device, stream};
  const std::shared_ptr<const Plan> plan = runSegments(call, {inputs}, queue);
  std::vector<Tensor> outputs;
  outputs.reserve(plan->outputs.size());
  for (const auto& [shape, dtype, quantization] : plan->outputs) {
    Tensor output = queue.allocate(shape, dtype);
    call.addresses.push_back(output.data());
    outputs.push_back(isQuantized(dtype) ? output.withQuantization(quantization) : std::move(output));
  }
  plan->executable->run(call.addresses, stream);
  return outputs;
}

CompiledFusion::CompiledFusion(std::unique_ptr<Fusion> fusion) : fusion_(std::move(fusion)) {}
CompiledFusion::~CompiledFusion() = default;

std::shared_ptr<CompiledFusion> Internals::makeFusion(std::unique_ptr<Fusion> fusion) {
  return std::shared_ptr<CompiledFusion>(new CompiledFusion(std::move(fusion)));
}

void CompiledFusion::launch(Arguments inputs, Arguments outputs, void* stream) const {
  fusion_->launch(inputs, outputs, stream);
}

std::vector<Tensor> CompiledFusion::run(Arguments inputs, void* stream) const {
  return fusion_->run(inputs, stream);
}

std::string CompiledFusion::source() const {
  return fusion_->annotated().devices->backend(fusion_->annotated().device).source(fusion_->example());
}

std::string CompiledFusion::explain() const {
  const AnnotatedGraph& annotated = fusion_->annotated();
  return explainGroups(fusion_->example(), annotated.inputNames,
                       annotated.devices->backend(annotated.device).methods(fusion_->example()));
}

}  // namespace frit
