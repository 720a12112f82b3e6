#include <frit/graph.h>

#include "base/error.h"
#include "base/weight.h"
#include "graph/parser.h"
#include "graph/type.h"

namespace frit {
namespace {

/// "x.1" without its ".1".
std::string_view stemOf(std::string_view name) {
  const size_t dot = name.find_last_not_of("0123456789");
  return dot != std::string_view::npos && name[dot] == '.' && dot + 1 < name.size() ? name.substr(0, dot)
                                                                                    : name;
}

}  // namespace

std::optional<size_t> ir::findInput(const Graph& graph, std::string_view name) {
  if (name.starts_with('%')) name.remove_prefix(1);
  for (const bool exact : {true, false}) {
    std::optional<size_t> found;
    for (size_t index = 0; index < graph.inputs.size(); ++index) {
      const std::string_view candidate = graph.inputs[index].name;
      if ((exact ? candidate : stemOf(candidate)) != name) continue;
      if (found) fail("'{}' could be the input {} or {}", name, graph.inputs[*found].name, candidate);
      found = index;
    }
    if (found) return found;
  }
  // The inputs of an export answer to their positions too, even those that were keyword arguments.
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    if (graph.values[graph.inputs[index].value].type.role != Type::Role::Example) break;
    if (name == fmt::format("input{}", index)) return index;
  }
  return std::nullopt;
}

std::string ir::locate(const Graph& graph, const Node& node) {
  if (!node.label.empty()) return node.label;
  if (node.line == 0) {
    return node.outputs.empty() ? node.op
                                : fmt::format("{} (%{})", node.op, graph.values[node.outputs[0]].name);
  }
  if (graph.file.empty()) return fmt::format("{} (line {})", node.op, node.line);
  return fmt::format("{} ({}:{})", node.op, graph.file, node.line);
}

const ir::Graph& irOf(const Graph& graph) { return *graph.ir_; }

Graph::Graph() : ir_(std::make_shared<ir::Graph>()) {}
Graph::Graph(const Graph& other) : ir_(std::make_shared<ir::Graph>(*other.ir_)) {}
Graph::Graph(Graph&& other) noexcept : Graph() { ir_.swap(other.ir_); }

Graph& Graph::operator=(Graph other) noexcept {
  ir_.swap(other.ir_);
  return *this;
}

Graph graphOf(ir::Graph graph) {
  Graph wrapped;
  *wrapped.ir_ = std::move(graph);
  return wrapped;
}

Graph Graph::parse(std::string_view text) { return graphOf(ir::parse(text, "")); }

void Graph::setPrecision(Precision precision) {
  if (precision > Precision::Int4)
    fail("Graph::setPrecision: {} is no precision", static_cast<int>(precision));
  ir_->precision = precision;
}

void Graph::bind(const std::string& name, const Tensor& tensor) {
  const std::optional<size_t> index = ir::findInput(*ir_, name);
  if (!index) fail("Graph::bind: the graph has no input '{}'", name);
  ir::Input& input = ir_->inputs[*index];
  const ir::Type& type = ir_->values[input.value].type;
  if (!ir::holdsTensor(type))
    fail("Graph::bind: the input {} has type {}, not Tensor", input.name, type.text);
  if (type.role == ir::Type::Role::Weight) ir::checkWeight(input.name, type, tensor.dtype(), tensor.sizes());
  input.bound = withNewOwner(tensor);
  ir_->fusions = std::make_shared<LruCache<void>>(ir::kMaxFusionsOfGraph);
}

}  // namespace frit
