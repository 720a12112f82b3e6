// Any text either fails with an Error, or is a graph that survives printing and can be planned or refused.
#include <frit/frit.h>

#include <algorithm>
#include <cstdlib>

#include "base/tensor.h"
#include "graph/ir.h"
#include "runtime/reports/inspect.h"

namespace frit {
namespace {

/// Planning reads no data, so the sizes can be any that the text declares without there being memory for
/// them.
Argument exampleOf(const ir::Type& type, uintptr_t address) {
  if (type.kind == ir::Type::Kind::Int) return 2;
  if (type.kind == ir::Type::Kind::Float) return 0.5;
  if (type.kind == ir::Type::Kind::Bool) return true;
  Shape sizes = type.sizes.value_or(Shape{3, 4});
  std::replace(sizes.begin(), sizes.end(), -1, 3);
  return Tensor::wrap(reinterpret_cast<void*>(address), sizes,
                      type.strides.value_or(contiguousStrides(sizes)), type.dtype.value_or(DType::Float32));
}

/// An Error here is a finding.
void checkRoundTrip(const Graph& graph) noexcept {
  const std::string text = graph.str();
  const Graph again = Graph::parse(text);
  if (again.str() != text || fingerprint(irOf(again)) != fingerprint(irOf(graph))) std::abort();
}

void plan(const Graph& graph) {
  static const FusionCompiler compiler;
  std::vector<Argument> arguments;
  for (const ir::Input& input : irOf(graph).inputs) {
    arguments.push_back(exampleOf(irOf(graph).values[input.value].type, (arguments.size() + 1) << 40));
  }
  inspect(compiler, graph, arguments, Device::cpu(), "");
}

}  // namespace
}  // namespace frit

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    const frit::Graph graph = frit::Graph::parse({data, size});
    frit::checkRoundTrip(graph);
    frit::plan(graph);
  } catch (const frit::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
  return 0;
}
