// LoopNest::compile.
#include "../../../templates/cpu/nest_call.h"
#include "backend/cpu/threads.h"
#include "base/counters.h"
#include "base/error.h"
#include "emit/templates.h"
#include "loopnest/handles.h"
#include "loopnest/source.h"
#include "runtime/devices.h"
#include "runtime/internals.h"
#include "runtime/nests/cuda_nest.h"
#include "runtime/nests/nest_arguments.h"

namespace frit {
namespace {

class InterpretedNest : public te::CompiledNest {
 public:
  InterpretedNest(loopnest::Statement root, NestArguments arguments)
      : root_(std::move(root)), arguments_(std::move(arguments)) {}

  void launch(Arguments inputs, Arguments outputs, void* stream) const override {
    arguments_.bind(inputs, outputs, stream).run(root_);
    ++counter("interpreted");
  }

  std::string source() const override { return loopnest::text(root_); }

 private:
  loopnest::Statement root_;
  NestArguments arguments_;
};

class CpuNest : public te::CompiledNest {
 public:
  CpuNest(const loopnest::Statement& root, NestArguments arguments, const HostCompiler& compiler)
      : arguments_(std::move(arguments)),
        source_(loopnest::printForCpu(root, arguments_.buffers(), compiler.target().vectorBytes)) {
    KernelSource kernel{.text = source_.text};
    addPrelude("cpu", "nest.h", kernel.preludes);
    addMathPreludes("cpu", source_.instructions, kernel.preludes);
    kernel_ = compiler.load({kernel})[0];
  }

  void launch(Arguments inputs, Arguments outputs, void* stream) const override {
    static Counter& launched = counter("kernels_launched");
    loopnest::Machine machine = arguments_.bind(inputs, outputs, stream);
    std::vector<void*> bases;
    for (const loopnest::SymbolRef& buffer : arguments_.buffers())
      bases.push_back(machine.buffers.at(buffer).data());
    const Shape scalars = machine.evaluate(source_.parameters);
    int failure = 0;
    ++launched;
    reinterpret_cast<void (*)(const NestCall&)>(kernel_.get())(
        {bases.data(), scalars.data(), &failure, cpu::runInParallel});
    if (failure != 0) throw Error(source_.failures[failure - 1]);
  }

  std::string source() const override { return source_.text; }

 private:
  NestArguments arguments_;
  loopnest::NestSource source_;
  LoadedKernel kernel_;
};

}  // namespace

std::shared_ptr<te::CompiledNest> te::LoopNest::compile(
    const std::vector<std::variant<BufHandle, VarHandle>>& inputs, Device device,
    const FusionCompiler& compiler) const {
  std::vector<loopnest::SymbolRef> symbols;
  for (const auto& input : inputs) {
    const auto* buffer = std::get_if<BufHandle>(&input);
    symbols.push_back(buffer != nullptr ? Handles::open(*buffer)
                                        : loopnest::symbolOf(Handles::open(std::get<VarHandle>(input))));
  }
  const loopnest::Nest& nest = Handles::open(*this);
  NestArguments arguments(nest, std::move(symbols), device);
  Devices& devices = *Internals::devices(compiler);
  if (device.kind == Device::CUDA)
    return compileCudaNest(nest.root, std::move(arguments), devices.backend(device));
  const HostCompiler& host = devices.hostCompiler();
  if (host.available()) return std::make_shared<CpuNest>(nest.root, std::move(arguments), host);
  warnOnce(host.whyUnavailable());
  return std::make_shared<InterpretedNest>(nest.root, std::move(arguments));
}

}  // namespace frit
