// Takes the place of src/backend/cuda in a build that lacks it.
#ifndef FRIT_WITH_CUDA
#include "backend/cuda/backend.h"
#include "base/error.h"

namespace frit::cuda {
namespace {

[[noreturn]] void refuse() { fail("cannot use CUDA: this build of Frit has no CUDA support"); }

}  // namespace

std::unique_ptr<Backend> makeBackend(const Config&, int) { refuse(); }
std::unique_ptr<Backend> makeOfflineBackend(const Config&, const std::string&) { refuse(); }
Launcher loadKernel(Backend&, KernelSource) { refuse(); }
FailureReport failureReport(int, const std::string&) { refuse(); }
std::string describe(const Config&) { return "not in this build"; }
Tensor allocate(Shape, DType, int, std::optional<void*>) { refuse(); }
Tensor upload(const Tensor&, int) { refuse(); }
Tensor download(const Tensor&) { refuse(); }
void copy(void*, const void*, int64_t, int, void*) { refuse(); }
void clear(void*, int64_t, int, void*) { refuse(); }
void writeWord(void*, int64_t, int, void*) { refuse(); }
void synchronize(int) { refuse(); }
void callForFramework(const Allocator&, const std::function<void()>&) { refuse(); }

}  // namespace frit::cuda
#endif
