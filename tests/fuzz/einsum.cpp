// An input is an equation, then a line for each operand with a digit for each size: "ij,jk->ik\n23\n34".
#include <frit/frit.h>

#include <sstream>

#include "base/tensor.h"
#include "runtime/reports/inspect.h"

namespace frit {
namespace {

void planEinsum(const std::string& input) {
  constexpr size_t kMaxOperandRank = 6;
  static const FusionCompiler compiler;
  std::istringstream lines(input);
  std::string equation;
  std::getline(lines, equation);

  Graph graph;
  std::vector<Value> operands;
  std::vector<Tensor> tensors;
  for (std::string line; std::getline(lines, line);) {
    Shape sizes;
    for (const char digit : line.substr(0, kMaxOperandRank)) sizes.push_back(digit & 7);
    operands.push_back(graph.input("x" + std::to_string(operands.size())));
    tensors.push_back(emptyHost(sizes, DType::Float32));
  }
  graph.output(graph.call("aten::einsum", {equation, operands}));
  inspect(compiler, graph, tensors, Device::cpu(), "");
}

}  // namespace
}  // namespace frit

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    frit::planEinsum({data, size});
  } catch (const frit::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
  return 0;
}
