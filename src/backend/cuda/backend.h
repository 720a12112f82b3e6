// The CUDA back end, as the runtime sees it. This header needs none of CUDA's.
#pragma once

#include <frit/compiler.h>

#include <array>
#include <functional>

#include "backend/backend.h"
#include "jit/host_compiler.h"

namespace frit::cuda {

/// Fails if the driver, the GPU or NVRTC is missing.
std::unique_ptr<Backend> makeBackend(const Config& config, int index);
/// For an architecture such as "sm_90". It needs no driver, and compiles plans that cannot run.
std::unique_ptr<Backend> makeOfflineBackend(const Config& config, const std::string& arch);

struct Grid {
  std::array<unsigned, 3> blocks{1, 1, 1};
  std::array<unsigned, 3> threads{1, 1, 1};
};
/// Queues a kernel whose one parameter is a struct of 8-byte words, at most 512 of them.
using Launcher = std::function<void(const Grid& grid, std::span<const int64_t> words, void* stream)>;
/// Compiles a kernel that was printed elsewhere, for a back end from above.
Launcher loadKernel(Backend& backend, KernelSource source);

/// A kernel that writes the `int` code at the flag's address makes a later call throw the message.
struct FailureReport {
  int64_t flag = 0;
  int code = 0;
};
FailureReport failureReport(int index, const std::string& message);

/// The GPUs and the NVRTC that were found, or why they cannot be used.
std::string describe(const Config& config);

/// A contiguous tensor. With a stream, its memory is pooled, and is taken and released in that stream's
/// order.
Tensor allocate(Shape sizes, DType dtype, int index, std::optional<void*> stream);
Tensor upload(const Tensor& tensor, int index);
/// These three are queued on the stream, and can be captured.
void copy(void* to, const void* from, int64_t bytes, int index, void* stream);
void clear(void* to, int64_t bytes, int index, void* stream);
void writeWord(void* to, int64_t word, int index, void* stream);
/// Both wait for all of the GPU's streams, and throw if a kernel's check has failed.
Tensor download(const Tensor& tensor);
void synchronize(int index);

/// Memory on a GPU that is taken and given back in the order of a call's stream.
using Allocator = std::function<std::shared_ptr<void>(int64_t bytes, int index)>;
/// Makes a call for a framework that shares the GPU. Its allocator, if given, takes the pool's place. Since
/// a framework reads results without asking Frit, this waits for the kernels' checks, unless the stream is
/// being captured, and throws if one has failed.
void callForFramework(const Allocator& allocator, const std::function<void()>& call);

}  // namespace frit::cuda
