// Any bytes either fail with an Error, or are a model whose graph can be planned or refused.
#include <frit/frit.h>

#include <algorithm>

#include "base/tensor.h"
#include "onnx/model.h"
#include "runtime/reports/inspect.h"

namespace frit {
namespace {

/// Planning reads no data, so the inputs need no memory.
void plan(const Graph& graph) {
  static const FusionCompiler compiler;
  std::vector<Argument> arguments;
  for (const ir::Input& input : irOf(graph).inputs) {
    if (input.bound) continue;
    const ir::Type& type = irOf(graph).values[input.value].type;
    Shape sizes = type.sizes.value_or(Shape{3, 4});
    std::ranges::replace(sizes, -1, 3);
    arguments.emplace_back(Tensor::wrap(reinterpret_cast<void*>((arguments.size() + 1) << 40), sizes,
                                        contiguousStrides(sizes), type.dtype.value_or(DType::Float32)));
  }
  inspect(compiler, graph, arguments, Device::cpu(), "");
}

}  // namespace
}  // namespace frit

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    const frit::Tensor bytes = frit::emptyHost({static_cast<int64_t>(size)}, frit::DType::UInt8);
    std::copy_n(data, size, static_cast<char*>(bytes.data()));
    const frit::onnx::Model model(bytes);
    model.describe();
    frit::plan(model.graph());
  } catch (const frit::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
  return 0;
}
