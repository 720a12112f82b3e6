#include "backend/cuda/backend.h"

#include <charconv>
#include <map>
#include <unordered_set>

#include "backend/cuda/device/framework.h"
#include "backend/cuda/kernels/steps.h"
#include "backend/cuda/libraries/contraction.h"
#include "base/counters.h"
#include "base/error.h"
#include "base/lru.h"
#include "base/tensor.h"
#include "jit/nvrtc.h"

namespace frit::cuda {
namespace {

constexpr size_t kMaxLoadedFunctions = 4096;

using Constants = std::vector<std::shared_ptr<const Tensor>>;

Gpu& readyToRun(Gpu* gpu) {
  if (gpu == nullptr) fail("a kernel that was compiled without a GPU cannot run");
  gpu->reportFailure();
  return *gpu;
}

class CudaExecutable : public Executable {
 public:
  CudaExecutable(StepContext& context, Constants constants)
      : gpu_(context.gpu),
        steps_(std::move(context.steps)),
        checkingSteps_(context.checkingSteps),
        workspaceBytes_(context.workspaceBytes()),
        constants_(std::move(constants)) {}

  void run(std::span<void* const> arguments, void* handle) const override {
    const Gpu::Scope scope(readyToRun(gpu_));
    auto* stream = static_cast<CUstream>(handle);
    const std::shared_ptr<void> workspace = gpu_->allocate(workspaceBytes_, stream);
    thread_local std::vector<uintptr_t> threadBases;
    std::vector<uintptr_t>& bases = threadBases;
    bases.assign({0, reinterpret_cast<uintptr_t>(workspace.get())});
    for (void* argument : arguments) bases.push_back(reinterpret_cast<uintptr_t>(argument));
    for (size_t step = 0; step < steps_.size(); ++step) {
      steps_[step]->run(bases.data(), stream);
      if (step + 1 == checkingSteps_) noteChecks(*gpu_, stream);
    }
  }

 private:
  Gpu* gpu_;
  Steps steps_;
  size_t checkingSteps_;
  int64_t workspaceBytes_;
  Constants constants_;  ///< The steps hold only their addresses.
};

Digest keyOf(const KernelSource& source) { return digestOf(withoutComments(source.text)); }

class CudaBackend : public Backend {
 public:
  CudaBackend(const Config& config, Gpu* gpu, int arch, int driverVersion)
      : gpu_(gpu), compiler_(config, arch, driverVersion) {}

  std::unique_ptr<Executable> compile(const BackendJob& job) override {
    Constants constants;
    StepContext context = makeSteps(job, constants);
    load(context.requests);
    return std::make_unique<CudaExecutable>(context, std::move(constants));
  }

  std::string source(const BackendJob& job) override {
    Constants constants;
    const StepContext context = makeSteps(job, constants);
    std::unordered_set<Digest, DigestHash> printed;
    std::string text;
    for (const KernelRequest& request : context.requests) {
      if (printed.insert(keyOf(request.source)).second)
        text += (text.empty() ? "" : "\n") + request.source.text;
    }
    return text;
  }

  Launcher loadKernel(KernelSource source) {
    Function function;
    load({{std::move(source), &function}});
    return [gpu = gpu_, function](const Grid& grid, std::span<const int64_t> words, void* stream) {
      static Counter& launched = counter("kernels_launched");
      const Gpu::Scope scope(readyToRun(gpu));
      launch(function, grid, words.data(), static_cast<CUstream>(stream));
      ++launched;
    };
  }

 private:
  StepContext makeSteps(const BackendJob& job, Constants& constants) {
    std::vector<Address> addresses;
    for (const Buffer& buffer : job.schedule.buffers) {
      if (buffer.tensor) {
        constants.push_back(resident(buffer));
        addresses.push_back({0, reinterpret_cast<intptr_t>(constants.back()->data())});
      } else if (buffer.kind == Buffer::Kind::Workspace) {
        addresses.push_back({kWorkspaceBase, buffer.offset});
      } else {
        addresses.push_back({kFirstArgumentBase + buffer.argument, 0});
      }
    }
    StepContext context(job, gpu_, std::move(addresses));
    for (const FusedKernel& kernel : job.schedule.kernels) {
      if (kernel.kind == FusedKernel::Kind::Routine) {
        if (kernel.routine != Routine::Order)
          fail("the routine '{}' has no CUDA kernel", name(kernel.routine));
        addOrderStep(kernel, context);
      } else if (!addLibrarySteps(kernel, context)) {
        addKernelStep(kernel, context);
      }
      if (!kernel.failures.empty()) context.checkingSteps = context.steps.size();
      context.releaseScratch();
    }
    return context;
  }

  /// A constant on the GPU. One from the host is uploaded once for all the plans that hold it at a time.
  std::shared_ptr<const Tensor> resident(const Buffer& buffer) {
    const Tensor& tensor = *buffer.tensor;
    if (gpu_ == nullptr || tensor.device().kind == Device::CUDA)
      return std::make_shared<const Tensor>(tensor);
    struct Upload {
      Tensor original;  // while it lives, no other tensor can take its address and so its key
      Tensor copy;
    };
    std::vector<int64_t> words = tensor.strides();
    words.insert(words.end(),
                 {static_cast<int64_t>(buffer.content.low), static_cast<int64_t>(buffer.content.high),
                  reinterpret_cast<intptr_t>(tensor.data())});
    const std::lock_guard lock(mutex_);
    std::weak_ptr<const Tensor>& known = uploads_[digestOf(words)];
    if (auto copy = known.lock()) return copy;
    const auto upload = std::make_shared<Upload>(Upload{tensor, gpu_->upload(tensor)});
    std::shared_ptr<const Tensor> copy(upload, &upload->copy);
    known = copy;
    std::erase_if(uploads_, [](const auto& entry) { return entry.second.expired(); });
    return copy;
  }

  std::shared_ptr<CUmod_st> loadModule(const std::string& image) const {
    CUmodule module = nullptr;
    driver().check(driver().cuModuleLoadData(&module, image.data()), "load a kernel");
    return {module, [gpu = gpu_](CUmodule unused) {
              const Gpu::Scope scope(*gpu);
              driver().cuCtxSynchronize();  // its kernels may still be queued
              driver().cuModuleUnload(unused);
            }};
  }

  /// Compiles the kernels that memory lacks together, and equal ones once.
  void load(const std::vector<KernelRequest>& requests) {
    std::unordered_map<Digest, size_t, DigestHash> missing;
    std::vector<KernelSource> sources;
    for (const KernelRequest& request : requests) {
      const Digest key = keyOf(request.source);
      *request.loaded = functions_.find(key);
      if (!*request.loaded && missing.try_emplace(key, sources.size()).second)
        sources.push_back(request.source);
    }
    if (sources.empty()) return;
    const std::vector<DeviceCode> codes = compiler_.compile(sources);
    if (gpu_ == nullptr) return;

    const Gpu::Scope scope(*gpu_);
    std::map<const std::string*, std::shared_ptr<CUmod_st>> modules;
    for (const KernelRequest& request : requests) {
      if (*request.loaded) continue;
      const Digest key = keyOf(request.source);
      const DeviceCode& code = codes[missing.at(key)];
      std::shared_ptr<CUmod_st>& module = modules[code.image.get()];
      if (!module) module = loadModule(*code.image);
      CUfunction function = nullptr;
      driver().check(driver().cuModuleGetFunction(&function, module.get(), code.symbol.c_str()),
                     "find a kernel");
      *request.loaded = functions_.insert(key, Function(module, function));
    }
  }

  Gpu* gpu_;
  DeviceCompiler compiler_;
  LruCache<CUfunc_st> functions_{kMaxLoadedFunctions};
  std::mutex mutex_;
  std::unordered_map<Digest, std::weak_ptr<const Tensor>, DigestHash> uploads_;
};

}  // namespace

std::unique_ptr<Backend> makeBackend(const Config& config, int index) {
  Gpu& gpu = Gpu::at(index);
  return std::make_unique<CudaBackend>(config, &gpu, gpu.arch(), driver().version);
}

std::unique_ptr<Backend> makeOfflineBackend(const Config& config, const std::string& arch) {
  int number = 0;
  if (arch.starts_with("sm_")) std::from_chars(arch.data() + 3, arch.data() + arch.size(), number);
  if (arch != fmt::format("sm_{}", number)) fail("'{}' is not an architecture such as sm_90", arch);
  return std::make_unique<CudaBackend>(config, nullptr, number, CUDA_VERSION);
}

Launcher loadKernel(Backend& backend, KernelSource source) {
  return dynamic_cast<CudaBackend&>(backend).loadKernel(std::move(source));
}

FailureReport failureReport(int index, const std::string& message) {
  Gpu& gpu = Gpu::at(index);
  return {static_cast<int64_t>(gpu.failureFlag()), gpu.failureCode(message)};
}

std::string describe(const Config& config) {
  try {
    std::string text = fmt::format("driver {}.{}", driver().version / 1000, driver().version % 1000 / 10);
    for (int index = 0; index < driver().deviceCount; ++index) {
      const Gpu& gpu = Gpu::at(index);
      text += fmt::format("; cuda:{} is {}, with {}", index, gpu.name(),
                          DeviceCompiler(config, gpu.arch(), driver().version).describe());
    }
    return text;
  } catch (const Error& error) {
    return error.what();
  }
}

Tensor allocate(Shape sizes, DType dtype, int index, std::optional<void*> stream) {
  const Gpu& gpu = Gpu::at(index);
  const int64_t bytes = bytesOf(sizes, dtype);
  const std::shared_ptr<void> memory =
      stream ? gpu.allocate(bytes, static_cast<CUstream>(*stream)) : gpu.allocate(bytes);
  Shape strides = contiguousStrides(sizes);
  return Tensor::wrap(memory.get(), std::move(sizes), std::move(strides), dtype, Device::cuda(index), memory);
}

Tensor upload(const Tensor& tensor, int index) { return Gpu::at(index).upload(tensor); }

void copy(void* to, const void* from, int64_t bytes, int index, void* stream) {
  const Gpu::Scope scope(Gpu::at(index));
  driver().check(
      driver().cuMemcpyDtoDAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from),
                                 bytes, static_cast<CUstream>(stream)),
      "copy on the GPU");
}

void clear(void* to, int64_t bytes, int index, void* stream) {
  const Gpu::Scope scope(Gpu::at(index));
  driver().check(
      driver().cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(to), 0, bytes, static_cast<CUstream>(stream)),
      "clear GPU memory");
}

// A captured copy from the host would keep the address of the word, and not its value.
void writeWord(void* to, int64_t word, int index, void* stream) {
  const Gpu::Scope scope(Gpu::at(index));
  for (const int64_t byte : {0, 4}) {
    driver().check(
        driver().cuMemsetD32Async(reinterpret_cast<CUdeviceptr>(to) + byte,
                                  static_cast<uint32_t>(word >> 8 * byte), 1, static_cast<CUstream>(stream)),
        "write to the GPU");
  }
}

Tensor download(const Tensor& tensor) { return Gpu::at(tensor.device().index).download(tensor); }
void synchronize(int index) { Gpu::at(index).synchronize(); }

}  // namespace frit::cuda
