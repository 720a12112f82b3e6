#include "runtime/control/loop.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/tensor.h"
#include "runtime/control/interrupt.h"

namespace frit {
namespace {

/// A view with the dtype and quantization of `like`.
Tensor viewLike(const Tensor& like, void* data, Shape sizes, Shape strides) {
  const Tensor view = Tensor::wrap(data, std::move(sizes), std::move(strides), like.dtype(), like.device());
  return isQuantized(like.dtype()) ? view.withQuantization(like.quantization()) : view;
}

template <class T>
T readScalar(const Tensor& tensor) {
  if (tensor.device().kind == Device::CPU) return *static_cast<const T*>(tensor.data());
  return *static_cast<const T*>(tensor.to(Device::cpu()).data());
}

/// A result that the steps give piece by piece.
class JoinedResult {
 public:
  /// Without `whole`, it grows as the pieces come.
  JoinedResult(const ValueType* whole, bool backwards, CallMemory& memory)
      : queue_(memory.queue()), grows_(whole == nullptr), backwards_(backwards) {
    if (whole == nullptr) return;
    accept(whole->shape, whole->dtype);
    memory_ = memory.allocate(whole->shape, whole->dtype);
    capacity_ = whole->shape[0];
  }

  /// Checks that pieces of this type go with the earlier ones.
  void accept(Shape piece, DType dtype) {
    piece[0] = 1;
    if (!row_.empty() && (piece != row_ || dtype != dtype_)) {
      fail("the steps of a loop give {} {} and then {} {}, which cannot be stacked", name(dtype_), str(row_),
           name(dtype), str(piece));
    }
    row_ = std::move(piece);
    dtype_ = dtype;
    rowBytes_ = bytesOf(row_, dtype_);
  }

  /// Where the next piece goes.
  char* extend(int64_t rows) {
    if (rows > capacity_ - used_) {
      if (!grows_) fail("the steps of a loop give more than {} rows", capacity_);
      reserve(std::max(2 * capacity_, used_ + rows));
    }
    used_ += rows;
    return start() + (backwards_ ? capacity_ - used_ : used_ - rows) * rowBytes_;
  }

  bool endsAligned() const { return (backwards_ ? capacity_ - used_ : used_) * rowBytes_ % 16 == 0; }

  Tensor finish() {
    if (row_.empty()) return queue_.allocate({0}, dtype_);
    if (grows_) reserve(used_);
    const int64_t missing = capacity_ - used_;
    if (missing > 0) queue_.clear(extend(missing), missing * rowBytes_);
    return memory_;
  }

 private:
  char* start() const { return static_cast<char*>(memory_.data()); }

  void reserve(int64_t rows) {
    Shape shape = row_;
    shape[0] = capacity_ = rows;
    const Tensor old = std::exchange(memory_, queue_.allocate(std::move(shape), dtype_));
    queue_.copy(start(), old.data(), used_ * rowBytes_);
  }

  Queue queue_;
  bool grows_;
  bool backwards_;
  Shape row_;  ///< The shape of a piece of one row. Empty before the first.
  DType dtype_ = DType::Float32;
  int64_t rowBytes_ = 0;
  Tensor memory_ = emptyHost({0}, DType::Float32);
  int64_t capacity_ = 0;  ///< In rows.
  int64_t used_ = 0;
};

}  // namespace

/// One run of a loop.
class LoopPlan::Run {
 public:
  Run(const LoopPlan& plan, const std::vector<Tensor>& operands, CallMemory& memory)
      : loop_(plan.loop_),
        body_(*plan.body_),
        queue_(memory.queue()),
        operands_(operands),
        inputs_(plan.inputsOf(operands)),
        steps_(loop_.steps ? *loop_.steps : readScalar<int64_t>(operands[0])) {
    inputs_[0] = queue_.allocate({}, DType::Int64);
    for (size_t k = 1; k <= loop_.carried; ++k) inputs_[k] = contiguous(inputs_[k]);
    for (size_t k = 0; k < loop_.joined; ++k)
      joined_.emplace_back(loop_.results.empty() ? nullptr : &loop_.results[loop_.carried + k],
                           loop_.backwards, memory);
  }

  std::vector<Tensor> finish() {
    do {
      const std::shared_ptr<const Plan> plan = body_.prepare(inputs_, std::nullopt);
      for (size_t k = 0; !plan->open && k < joined_.size(); ++k)
        joined_[k].accept(plan->outputs[firstPiece() + k].shape, plan->outputs[firstPiece() + k].dtype);
      if (goesOn()) servesAllSteps(*plan) ? repeat(*plan) : stepOnce();
    } while (goesOn());
    std::vector<Tensor> results(inputs_.begin() + 1, inputs_.begin() + static_cast<ptrdiff_t>(firstSlice()));
    // Without a step these are views of the operands, whose memory is released after the loop.
    if (step_ == 0)
      std::ranges::transform(results, results.begin(), [this](const Tensor& view) { return copyOf(view); });
    for (JoinedResult& joined : joined_) results.push_back(joined.finish());
    return results;
  }

 private:
  bool goesOn() const { return condition_ && step_ < steps_; }
  // Positions among the body's inputs and outputs.
  size_t firstSlice() const { return 1 + loop_.carried; }
  size_t firstCarried() const { return loop_.conditional ? 1 : 0; }
  size_t firstPiece() const { return firstCarried() + loop_.carried; }

  Tensor copyOf(const Tensor& dense) const {
    Tensor copy = queue_.allocate(dense.sizes(), dense.dtype());
    queue_.copy(copy.data(), dense.data(), bytesOf(dense));
    return copy;
  }

  void* sliceOf(size_t input) const {
    const Tensor& whole = operands_[input];
    const int64_t row = loop_.backwards ? steps_ - 1 - step_ : step_;
    return static_cast<char*>(whole.data()) + row * whole.strides()[0] * elementSize(whole.dtype());
  }

  void startStep() {
    pollInterrupt();
    queue_.writeWord(inputs_[0].data(), step_);
  }

  /// On a GPU this waits for the step.
  void readCondition(const Tensor& condition) {
    if (!loop_.steps) condition_ = readScalar<bool>(condition);
  }

  /// A GPU's kernels are made for the alignment of their arguments, which slices and pieces may not keep.
  bool keepsAlignment(const Plan& plan) const {
    const auto keeps = [](int64_t stride, DType dtype) { return stride * elementSize(dtype) % 16 == 0; };
    for (size_t k = firstSlice(); k < firstSlice() + loop_.sliced; ++k) {
      if (!keeps(operands_[k].strides()[0], operands_[k].dtype())) return false;
    }
    return std::ranges::all_of(
               std::span(plan.outputs).subspan(firstPiece()),
               [&](const ValueType& piece) { return keeps(numel(piece.shape), piece.dtype); }) &&
           std::ranges::all_of(joined_, &JoinedResult::endsAligned);
  }

  bool servesAllSteps(const Plan& plan) const {
    if (!plan.segments.empty() || (queue_.device.kind != Device::CPU && !keepsAlignment(plan))) return false;
    for (size_t k = 0; k < loop_.carried; ++k) {
      if (plan.outputs[firstCarried() + k].shape != inputs_[1 + k].sizes()) return false;
    }
    return true;
  }

  /// A step as a call like any other, which finds its plans and allocates its results.
  void stepOnce() {
    startStep();
    for (size_t k = firstSlice(); k < firstSlice() + loop_.sliced; ++k)
      inputs_[k] = viewLike(inputs_[k], sliceOf(k), inputs_[k].sizes(), inputs_[k].strides());
    const std::vector<Tensor> outputs = body_.run(inputs_, queue_.stream);
    if (loop_.conditional) readCondition(outputs[0]);
    for (size_t k = 0; k < loop_.carried; ++k) inputs_[1 + k] = outputs[firstCarried() + k];
    for (size_t k = 0; k < joined_.size(); ++k) {
      const Tensor& piece = outputs[firstPiece() + k];
      joined_[k].accept(piece.sizes(), piece.dtype());
      char* place = joined_[k].extend(piece.sizes()[0]);
      queue_.copy(place, piece.data(), bytesOf(piece));
    }
    ++step_;
  }

  /// All the steps that are left. Only addresses change between them: two sets of carried tensors take turns.
  void repeat(const Plan& plan) {
    std::vector<void*> addresses;
    addresses.reserve(inputs_.size() + kRandomKeyWords + plan.outputs.size());
    for (const Tensor& input : inputs_) addresses.push_back(input.data());
    RandomKey key{};
    for (size_t word = 0; plan.random && word < key.size(); ++word) addresses.push_back(&key[word]);
    const size_t firstOutput = addresses.size();
    const Tensor condition = queue_.allocate({}, DType::Bool);
    addresses.resize(firstOutput + plan.outputs.size(), condition.data());
    std::array<std::vector<Tensor>, 2> turns;
    for (std::vector<Tensor>& turn : turns) {
      for (size_t k = 1; k <= loop_.carried; ++k)
        turn.push_back(queue_.allocate(inputs_[k].sizes(), inputs_[k].dtype()));
    }

    void** const outputs = addresses.data() + firstOutput;
    for (; goesOn(); ++step_) {
      startStep();
      if (plan.random) key = drawRandomKey();
      for (size_t k = firstSlice(); k < firstSlice() + loop_.sliced; ++k) addresses[k] = sliceOf(k);
      for (size_t k = 0; k < loop_.carried; ++k) outputs[firstCarried() + k] = turns[step_ % 2][k].data();
      for (size_t k = 0; k < joined_.size(); ++k)
        outputs[firstPiece() + k] = joined_[k].extend(plan.outputs[firstPiece() + k].shape[0]);
      plan.executable->run(addresses, queue_.stream);
      if (loop_.conditional) readCondition(condition);
      std::copy_n(outputs + firstCarried(), loop_.carried, addresses.begin() + 1);
    }
    std::ranges::copy(turns[(step_ - 1) % 2], inputs_.begin() + 1);
  }

  const Loop& loop_;
  Fusion& body_;
  Queue queue_;
  const std::vector<Tensor>& operands_;
  std::vector<Tensor> inputs_;  ///< Of the body.
  std::vector<JoinedResult> joined_;
  int64_t steps_;
  int64_t step_ = 0;
  bool condition_ = true;
};

LoopPlan::LoopPlan(const AnnotatedGraph& outer, Loop loop, std::vector<CutOperand> operands, BackendJob* job,
                   bool compiles)
    : loop_(std::move(loop)), operands_(std::move(operands)) {
  // Planning reads no elements, so any address will do.
  alignas(64) static char nothing = 0;
  std::vector<Tensor> examples;
  for (CutOperand operand : operands_) {
    operand.offset = 0;
    if (examples.size() <= loop_.carried) operand.strides = contiguousStrides(operand.type.shape);
    examples.push_back(operand.at(&nothing, outer.device));
  }
  examples = inputsOf(examples);

  AnnotatedGraph body{
      .devices = outer.devices, .device = outer.device, .fusing = outer.fusing, .precision = outer.precision};
  for (const Tensor& input : examples) {
    body.inputNames.push_back(std::to_string(body.inputs.size()));
    body.inputs.push_back({input.dtype(), static_cast<int>(input.sizes().size())});
  }
  body.lower = [this](Operand::List arguments, Cuts& cuts) {
    for (size_t k = 0; k < operands_.size(); ++k) {
      if (isBound(k))
        arguments.emplace(arguments.begin() + static_cast<ptrdiff_t>(k),
                          constantStage(operands_[k].constant.value()));
    }
    return lowerBody(loop_, arguments, cuts);
  };
  if (!compiles) {
    FoldedConstants folded;
    makePlan(body, {examples}, folded, job, false);
    return;
  }
  body_ = std::make_unique<Fusion>(std::move(body));
  body_->prepare(examples, std::nullopt);
  if (job != nullptr) *job = body_->example();
}

bool LoopPlan::isBound(size_t operand) const {
  return operand > loop_.carried + loop_.sliced && operands_[operand].constant;
}

std::vector<Tensor> LoopPlan::inputsOf(const std::vector<Tensor>& operands) const {
  std::vector<Tensor> inputs;
  for (size_t k = 0; k < operands.size(); ++k) {
    const Tensor& whole = operands[k];
    if (k > loop_.carried && k <= loop_.carried + loop_.sliced) {
      inputs.push_back(viewLike(whole, whole.data(), {whole.sizes().begin() + 1, whole.sizes().end()},
                                {whole.strides().begin() + 1, whole.strides().end()}));
    } else if (!isBound(k)) {
      inputs.push_back(whole);
    }
  }
  return inputs;
}

std::vector<Tensor> LoopPlan::run(const std::vector<Tensor>& operands, CallMemory& memory) const {
  return Run(*this, operands, memory).finish();
}

}  // namespace frit
