// Prints a graph as TorchScript IR. The fingerprint is a hash of the same text, less what does not matter.
#include <algorithm>

#include "base/error.h"
#include "graph/literal.h"
#include "graph/type.h"

namespace frit::ir {
namespace {

/// A type without its sizes and strides, and without the number that each trace gives a module's class.
std::string essence(const Type& type) {
  if (type.kind == Type::Kind::Module) return "Module";
  if (type.role != Type::Role::Hint) return type.text;  // calls are checked against it
  if (type.kind == Type::Kind::Tensor) {
    return fmt::format("{}/{}", type.dtype ? torchName(*type.dtype) : "Tensor",
                       type.sizes ? std::ssize(*type.sizes) : -1);
  }
  std::string text = type.text;
  std::erase_if(text, [](char c) { return isDigit(c) || c <= ' '; });
  return text;
}

class Printer {
 public:
  enum class Names { Keep, Drop };

  Printer(const Graph& graph, Names names)
      : graph_(graph), names_(names), numbers_(graph.values.size(), -1) {}

  std::string run() && {
    printGraph(graph_.body);
    return std::move(text_);
  }

 private:
  void printGraph(const Block& block) {
    std::vector<const Node*> calls;
    text_ += "graph(" + declarations(block.inputs, ",\n      ") + "):\n";
    for (const Node& node : block.nodes) printNode(node, "  ", calls);
    text_ += "  return " + uses(block.outputs) + "\n";
    for (size_t index = 0; index < calls.size(); ++index) {
      text_ += fmt::format("with {}_{} = ", calls[index]->op, index);
      printGraph(calls[index]->blocks[0]);
    }
  }

  void printNode(const Node& node, const std::string& indent, std::vector<const Node*>& calls) {
    text_ += indent + declarations(node.outputs, ", ") + " = " + node.op;
    if (node.callsSubgraph) text_ += fmt::format("_{}", calls.size());
    text_ += attributes(node) + node.pythonArguments + uses(node.inputs) + "\n";
    if (node.callsSubgraph) {
      calls.push_back(&node);
      return;
    }
    for (size_t index = 0; index < node.blocks.size(); ++index) {
      const Block& block = node.blocks[index];
      text_ += fmt::format("{}  block{}({}):\n", indent, index, declarations(block.inputs, ", "));
      for (const Node& inner : block.nodes) printNode(inner, indent + "    ", calls);
      text_ += indent + "    -> " + uses(block.outputs) + "\n";
    }
  }

  std::string attributes(const Node& node) const {
    std::string text;
    for (const auto& [key, literal] : node.attributes) {
      const bool typed = node.op == "prim::Constant" && key == "value" && node.outputs.size() == 1;
      text += (text.empty() ? "[" : ", ") + key + "=" +
              printLiteral(literal, typed ? graph_.values[node.outputs[0]].type : Type{});
    }
    return text.empty() ? text : text + "]";
  }

  std::string declarations(const std::vector<ValueId>& values, const char* separator) {
    std::string text;
    for (const ValueId value : values) {
      const Type& type = graph_.values[value].type;
      text += (text.empty() ? "" : separator) + nameOf(value) + " : " +
              (names_ == Names::Keep ? type.text : essence(type));
    }
    return text;
  }

  std::string uses(const std::vector<ValueId>& values) {
    std::string text;
    for (const ValueId value : values) text += (text.empty() ? "" : ", ") + nameOf(value);
    return "(" + text + ")";
  }

  std::string nameOf(ValueId value) {
    if (names_ == Names::Keep) return "%" + graph_.values[value].name;
    if (numbers_[value] < 0) numbers_[value] = numbered_++;
    return "%" + std::to_string(numbers_[value]);
  }

  const Graph& graph_;
  Names names_;
  std::vector<int> numbers_;  ///< By value, in order of appearance.
  int numbered_ = 0;
  std::string text_;
};

}  // namespace

Digest fingerprint(const Graph& graph) {
  std::string text = Printer(graph, Printer::Names::Drop).run();
  for (const Input& input : graph.inputs) {
    // Copies of a Tensor share their sizes. Unlike the address of borrowed data, that of the sizes cannot
    // pass to another tensor while a cached graph holds this one.
    text += fmt::format(" {}", static_cast<const void*>(input.bound ? &input.bound->sizes() : nullptr));
  }
  if (graph.precision != Precision::Exact)
    text += fmt::format(" precision {}", static_cast<int>(graph.precision));
  return digestOf(text);
}

}  // namespace frit::ir

std::string frit::Graph::str() const { return ir::Printer(*ir_, ir::Printer::Names::Keep).run(); }
