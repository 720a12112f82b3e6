#include <algorithm>
#include <array>

#include "backend/cuda/kernels/loops.h"
#include "backend/cuda/kernels/steps.h"
#include "base/counters.h"
#include "base/error.h"
#include "emit/templates.h"
#include "fuse/normalize.h"
#include "fuse/writer.h"

namespace frit::cuda {
namespace {

/// The parameters of templates/cuda/table.cu.
struct TablePiece {
  int64_t* table;
  int64_t count;
  std::array<int64_t, kMaxParamWords - 2> words;
};

class KernelStep : public Step {
 public:
  KernelStep(const FusedKernel& kernel, StepContext& context) {
    const Tuning tuning = tune(kernel, context);
    if (tuning.blocks() > INT32_MAX)
      fail("a kernel over {} needs more blocks than CUDA allows", str(kernel.extents));
    blocks_ = tuning.blocks();
    threads_ = tuning.threads();
    context.requests.push_back({printKernel(kernel, tuning, context, params_), &function_});
    if (tuning.splits) {
      // Each pass is a launch. If the last one reduces too, another finishes its results.
      const std::vector<std::vector<ValueNumber>> passes = goalsByPass(kernel.code);
      phaseChunks_.assign(passes.size(), tuning.chunks());
      if (std::ranges::any_of(passes.back(),
                              [&](ValueNumber goal) { return kernel.code[goal].op == Op::Reduce; }))
        phaseChunks_.push_back(1);
      phasePosition_ = params_.positionOf("phase");
    }
    if (params_.size() > kMaxParamWords) {
      table_ = context.addressOf(context.addScratch(std::ssize(params_) * 8));
      KernelSource source{
          .text = fillTemplate("cuda/table.cu", {{"capacity", std::to_string(kMaxParamWords - 2)}})};
      addPrelude("cuda", "arithmetic.h", source.preludes);
      context.requests.push_back({std::move(source), &tableWriter_});
    }
  }

  void run(const uintptr_t* bases, CUstream stream) const override {
    static Counter& launched = counter("kernels_launched");
    launched.fetch_add(1, std::memory_order_relaxed);
    thread_local std::vector<int64_t> threadWords;
    std::vector<int64_t>& words = threadWords;
    words.resize(params_.size());
    params_.fill(bases, words.data());
    auto* table = reinterpret_cast<int64_t*>(table_.in(bases));
    for (size_t phase = 0; phase < phaseChunks_.size(); ++phase) {
      if (phase > 0) words[phasePosition_] = static_cast<int64_t>(phase);
      if (tableWriter_) writeTable(words, table, stream);
      launch(function_, {{blocks_, phaseChunks_[phase], 1}, {threads_, 1, 1}},
             tableWriter_ ? static_cast<void*>(&table) : words.data(), stream);
    }
  }

 private:
  void writeTable(std::span<const int64_t> words, int64_t* table, CUstream stream) const {
    for (TablePiece piece{table}; !words.empty(); piece.table += piece.count) {
      piece.count = std::min(std::ssize(words), std::ssize(piece.words));
      std::copy_n(words.begin(), piece.count, piece.words.begin());
      launch(tableWriter_, {.threads = {kBlockThreads, 1, 1}}, &piece, stream);
      words = words.subspan(piece.count);
    }
  }

  Params params_;
  Function function_;
  unsigned blocks_;
  unsigned threads_;
  std::vector<unsigned> phaseChunks_{1};  ///< The height of the grid in each launch.
  size_t phasePosition_ = 0;
  Function tableWriter_;  ///< Null if the parameters are passed by value.
  Address table_;
};

}  // namespace

void addKernelStep(const FusedKernel& kernel, StepContext& context) {
  context.steps.push_back(std::make_unique<KernelStep>(kernel, context));
}

void addCopyStep(const Factor& from, const Factor& to, const Shape& extents, StepContext& context) {
  Shape spanned = extents;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (to.form.strides[axis] == 0) spanned[axis] = 1;
  }
  KernelWriter writer({spanned, std::vector<bool>(spanned.size())});
  const auto add = [&](const Instruction& instruction, const Form& form) {
    return writer.add(instruction, form.buffer, linearize(variables(spanned), form.strides) + form.offset);
  };
  ValueNumber inside = writer.constant(DType::Bool, 1);
  for (const Form& guard : from.guards) {
    const ValueNumber index = add({.op = Op::Index, .dtype = DType::Int64}, guard);
    const ValueNumber holds = writer.apply(Op::Lt, DType::Bool, index, writer.constant(DType::Int64, 0));
    inside = writer.apply(Op::And, DType::Bool, inside, holds);
  }
  ValueNumber value = add({.op = Op::Load, .dtype = from.dtype, .operands = {-1, inside, -1}}, from.form);
  if (to.dtype != from.dtype) value = writer.apply(Op::Cast, to.dtype, value);
  add({.op = Op::Store, .dtype = to.dtype, .operands = {-1, -1, value}}, to.form);
  FusedKernel copy = writer.finish();
  normalize(copy);
  addKernelStep(copy, context);
}

}  // namespace frit::cuda
