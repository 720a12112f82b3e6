// Nests and custom ops through NVRTC, which needs no GPU. tests/cuda/nest_test.cpp runs some.
#ifdef FRIT_WITH_CUDA
#include "loopnest/handles.h"
#include "runtime/internals.h"
#include "runtime/nests/cuda_nest.h"
#include "runtime/reports/inspect.h"
#include "te/nests.h"

namespace frit::test {
namespace {

Backend& offlineBackend() { return Internals::devices(noCompiler())->backend(Device::cuda(), "sm_90"); }

bool lacksNvrtc() { return messageOf(offlineBackend) != "no error"; }

std::string compileOffline(const te::LoopNest& nest, const std::vector<te::BufHandle>& inputs) {
  std::vector<loopnest::SymbolRef> symbols;
  for (const te::BufHandle& input : inputs) symbols.push_back(te::Handles::open(input));
  const loopnest::Nest& own = te::Handles::open(nest);
  return compileCudaNest(own.root, NestArguments(own, symbols, Device::cuda()), offlineBackend())->source();
}

TEST_CASE("NVRTC compiles a nest with bound loops, a temporary and a check" * doctest::skip(lacksNvrtc())) {
  const VarHandle n("n");
  const te::BufHandle a("a", {n, 8}, DType::Float16);
  const te::BufHandle at("at", {n}, DType::Int32);
  const te::Tensor sums =
      te::Reduce("sums", {n}, te::Sum(), [&](auto i, auto k) { return te::exp(a.load(at.load(i), k)); }, {8});
  te::LoopNest nest({sums});
  const auto loops = nest.getLoopStmtsFor(sums);
  const auto rows = nest.splitWithMask(loops[0], 128);
  nest.bindToGpuBlocks(rows.outer, 1);
  nest.bindToGpuThreads(rows.inner);
  nest.cacheAccesses(sums, "total", loops[1]);
  nest.unroll(loops[1]);
  const std::string source = compileOffline(nest, {a, at});
  for (const char* part : {"__launch_bounds__(128)", "blockIdx.y", "threadIdx.x", "report(failure, 1)"})
    CHECK_MESSAGE(source.find(part) != std::string::npos, source);
}

TEST_CASE("a nest that would need a barrier is refused on CUDA" * doctest::skip(lacksNvrtc())) {
  const Problem stencil = problems(false)[1];
  te::LoopNest shared = stencil.nest();
  const auto twice = shared.getLoopStmtsFor(stencil.tensors[0]);
  shared.fuseLoops({twice[0], shared.getLoopStmtsFor(stencil.tensors[1])[0]});
  shared.bindToGpuThreads(twice[1]);
  CHECK_ERROR(compileOffline(shared, stencil.inputs), "the loops round it may hold nothing else");

  // After a flatten and a split, one thread adds a term to a sum and another thread adds the next.
  const te::BufHandle a("a", {2, 3}, DType::Float32);
  const te::Tensor sums =
      te::Reduce("sums", {3}, te::Sum(), [&](auto j, auto k) { return a.load(k, j); }, {2});
  te::LoopNest relay({sums});
  const auto loops = relay.getLoopStmtsFor(sums);
  relay.reorder({loops[1], loops[0]});
  relay.bindToGpuThreads(relay.splitWithTail(relay.flatten({loops[1], loops[0]}), 2).inner);
  CHECK_ERROR(compileOffline(relay, {a}), "the threads of loop j_i_inner would race");

  const Problem softmax = problems(true)[2];
  te::LoopNest rows = softmax.nest();
  rows.cacheAccesses(softmax.inputs[0], "row", rows.getLoopStmtsFor(softmax.tensors[0])[1]);
  CHECK_ERROR(compileOffline(rows, softmax.inputs), "row needs a constant size");
}

TEST_CASE("a custom op fuses with its neighbours on CUDA" * doctest::skip(lacksNvrtc())) {
  registerOp("test::shifted(Tensor x)", [](const OpCall& call) {
    const te::BufHandle x = call[0].tensor();
    return te::Compute("shifted", x.dims(), [&](auto i) { return x.loadOr({i + 1}, 0); });
  });
  Graph graph;
  graph.output(-graph.call("test::shifted", {graph.input("x") * 2}));
  CHECK(inspect(noCompiler(), graph, {smallNumbers({100})}, Device::cuda(), "sm_90").kernels == 1);
}

}  // namespace
}  // namespace frit::test
#endif
