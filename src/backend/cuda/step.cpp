#include "backend/cuda/step.h"

#include <algorithm>
#include <numeric>

namespace frit::cuda {

void launch(const Function& function, const Grid& grid, const void* params, CUstream stream) {
  const Driver& cuda = driver();
  const auto& [blocks, threads] = grid;
  auto* first = const_cast<void*>(params);
  cuda.check(cuda.cuLaunchKernel(function.get(), blocks[0], blocks[1], blocks[2], threads[0], threads[1],
                                 threads[2], 0, stream, &first, nullptr),
             "launch a kernel");
}

StepContext::StepContext(const BackendJob& job, Gpu* gpu, std::vector<Address> buffers)
    : job(job),
      gpu(gpu),
      buffers_(std::move(buffers)),
      scratchEnd_(job.schedule.workspaceBytes),
      workspaceBytes_(scratchEnd_) {}

Address StepContext::addressOf(const Form& form, DType dtype) const {
  return {buffers_[form.buffer].base, buffers_[form.buffer].offset + form.offset * elementSize(dtype)};
}

int64_t StepContext::alignmentOf(const Form& form, DType dtype) const {
  const auto [base, offset] = addressOf(form, dtype);
  const bool isAligned = base < kFirstArgumentBase || job.arguments[base - kFirstArgumentBase].isAligned;
  return std::gcd(isAligned ? 16 : elementSize(dtype), offset);
}

bool StepContext::isScalar(const Form& form) const {
  const int base = buffers_[form.buffer].base;
  return base >= kFirstArgumentBase && job.arguments[base - kFirstArgumentBase].isScalar;
}

int StepContext::addScratch(int64_t bytes) {
  buffers_.push_back({kWorkspaceBase, scratchEnd_});
  scratchEnd_ += roundUp(bytes, kWorkspaceAlignment);
  workspaceBytes_ = std::max(workspaceBytes_, scratchEnd_);
  return static_cast<int>(buffers_.size()) - 1;
}

}  // namespace frit::cuda
