#include "runtime/nests/cuda_nest.h"

#include <algorithm>

#include "backend/cuda/backend.h"
#include "base/error.h"
#include "emit/templates.h"
#include "loopnest/source.h"

namespace frit {
namespace {

constexpr size_t kMaxNestWords = 512;

/// As large as the bound loops, within CUDA's limits. A loop that is longer takes several turns.
cuda::Grid gridFor(const loopnest::NestSource& source, loopnest::Machine& machine) {
  const auto fit = [&](const Expr& extent, int64_t most) {
    return static_cast<unsigned>(extent ? std::clamp<int64_t>(machine.evaluate(extent).integer(), 1, most)
                                        : 1);
  };
  cuda::Grid grid;
  int64_t room = loopnest::kMaxBlockThreads;
  for (size_t axis = 0; axis < 3; ++axis) {
    grid.blocks[axis] = fit(source.blocks[axis], axis == 0 ? INT32_MAX : UINT16_MAX);
    grid.threads[axis] = fit(source.threads[axis], axis == 2 ? std::min<int64_t>(room, 64) : room);
    room /= grid.threads[axis];
  }
  return grid;
}

class CudaNest : public te::CompiledNest {
 public:
  CudaNest(const loopnest::Statement& root, NestArguments arguments, Backend& backend)
      : arguments_(std::move(arguments)) {
    for (const loopnest::Statement& statement : root.body) {
      loopnest::NestSource source = loopnest::printForCuda(statement, arguments_.buffers());
      if (arguments_.buffers().size() + source.parameters.size() + source.failures.size() + 3 > kMaxNestWords)
        fail("on CUDA, a nest has at most about {} buffers and variables", kMaxNestWords);
      KernelSource kernel{.text = source.text};
      addPrelude("cuda", "nest.h", kernel.preludes);
      kernels_.emplace_back(std::move(source), cuda::loadKernel(backend, std::move(kernel)));
    }
  }

  void launch(Arguments inputs, Arguments outputs, void* stream) const override {
    loopnest::Machine machine = arguments_.bind(inputs, outputs, stream);
    for (const auto& [source, launcher] : kernels_)
      launcher(gridFor(source, machine), wordsFor(source, machine), stream);
  }

  std::string source() const override {
    std::string text;
    for (const auto& [source, launcher] : kernels_) text += (text.empty() ? "" : "\n") + source.text;
    return text;
  }

 private:
  /// The Params of templates/cuda/nest.cu, whose arrays have at least one element.
  Shape wordsFor(const loopnest::NestSource& source, loopnest::Machine& machine) const {
    Shape words;
    for (const loopnest::SymbolRef& buffer : arguments_.buffers())
      words.push_back(reinterpret_cast<intptr_t>(machine.buffers.at(buffer).data()));
    const Shape scalars = source.parameters.empty() ? Shape{0} : machine.evaluate(source.parameters);
    words.insert(words.end(), scalars.begin(), scalars.end());
    const size_t flag = words.size();
    words.resize(flag + 1 + std::max<size_t>(source.failures.size(), 1));
    for (size_t k = 0; k < source.failures.size(); ++k) {
      const cuda::FailureReport report = cuda::failureReport(arguments_.device().index, source.failures[k]);
      words[flag] = report.flag;
      words[flag + 1 + k] = report.code;
    }
    return words;
  }

  NestArguments arguments_;
  std::vector<std::pair<loopnest::NestSource, cuda::Launcher>> kernels_;
};

}  // namespace

std::shared_ptr<te::CompiledNest> compileCudaNest(const loopnest::Statement& root, NestArguments arguments,
                                                  Backend& backend) {
  return std::make_shared<CudaNest>(root, std::move(arguments), backend);
}

}  // namespace frit
