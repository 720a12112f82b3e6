#include "cuda/device.h"

#include "base/tensor.h"
#include "interp/interpreter.h"
#include "lower/lower_graph.h"

namespace frit::test {

UserStream::UserStream() { REQUIRE(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS); }

CUgraphExec UserStream::capture(const std::function<void()>& work) const {
  CUgraph captured = nullptr;
  CUgraphExec graph = nullptr;
  REQUIRE(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL) == CUDA_SUCCESS);
  work();
  REQUIRE(cuStreamEndCapture(stream_, &captured) == CUDA_SUCCESS);
  REQUIRE(cuGraphInstantiateWithFlags(&graph, captured, 0) == CUDA_SUCCESS);
  return graph;
}

void UserStream::replay(CUgraphExec graph) const { REQUIRE(cuGraphLaunch(graph, stream_) == CUDA_SUCCESS); }

Tensor uploadAsItLies(const Tensor& tensor, Device device) {
  const ByteSpan span = byteSpan(tensor.sizes(), tensor.strides(), tensor.dtype());
  const auto lead =
      static_cast<int64_t>((reinterpret_cast<uintptr_t>(tensor.data()) + span.begin) % 16) - span.begin;
  const Tensor bytes =
      Tensor::wrap(static_cast<char*>(tensor.data()) - lead, {lead + span.end}, {1}, DType::UInt8).to(device);
  return Tensor::wrap(static_cast<char*>(bytes.data()) + lead, tensor.sizes(), tensor.strides(),
                      tensor.dtype(), device, std::make_shared<Tensor>(bytes));
}

std::string checkOnGpu(const Graph& graph, const std::vector<Tensor>& inputs, const Tolerance& tolerance,
                       Device device) {
  std::vector<Operand> operands;
  std::vector<Tensor> arguments;
  for (const Tensor& input : inputs) {
    operands.emplace_back(
        inputStage(static_cast<int>(operands.size()), input.dtype(), input.sizes(), input.strides()));
    arguments.push_back(uploadAsItLies(input, device));
  }
  const Program program = lowerGraph(irOf(graph), operands, Device::CPU);
  const std::vector<Tensor> expected = interpret(program, inputs);

  const auto fusion = FusionCompiler().getOrCompile(graph, arguments);
  std::vector<Tensor> actual = fusion->run(arguments);
  for (const WriteBack& write : program.writeBacks) actual.push_back(arguments[write.input->argument]);
  REQUIRE(actual.size() == expected.size());
  for (size_t k = 0; k < actual.size(); ++k)
    CHECK(difference(actual[k].to(Device::cpu()), expected[k], tolerance) == "");
  return fusion->source();
}

}  // namespace frit::test
