// Writes the graph that a model becomes. Equal constants and equal calls are written once.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "graph/ir.h"

namespace frit::onnx {

using ir::ValueId;
using Values = std::vector<ValueId>;

class Writer {
 public:
  /// What a value follows from. A call has the last of its operands' sources.
  enum class Source : uint8_t { Constants, Sizes, Data };

  struct Definition {
    Source source = Source::Data;
    std::string op;  ///< Empty unless it is the result of `call`.
    Values operands;
    std::optional<ir::Literal> literal;  ///< Of a constant that is not a tensor.
    std::optional<Shape> integers;       ///< Of a constant list of integers, or a short int64 vector.
    std::optional<double> number;        ///< Of a constant tensor of rank 0.
  };

  explicit Writer(std::string file);

  ValueId input(std::string_view name, ir::Type type);
  ValueId constant(const ir::Literal& literal);
  ValueId none() { return constant({}); }
  /// A large tensor becomes a bound input.
  ValueId tensor(std::string_view name, const Tensor& tensor);
  ValueId call(const std::string& op, Values operands);
  ValueId list(Values items) { return call("prim::ListConstruct", std::move(items)); }

  /// A block with inputs of the given types. `fill` writes its nodes, and returns its outputs.
  ir::Block block(const std::vector<const char*>& inputs, const std::function<Values(const Values&)>& fill);
  Values control(const std::string& op, Values operands, std::vector<ir::Block> blocks, size_t results);

  const Definition& definition(ValueId value) const { return definitions_[value]; }
  bool isNone(ValueId value) const;
  /// Also if one is a list of integers, and the other a tensor of the same.
  bool holdSame(ValueId a, ValueId b) const;
  /// What errors call the nodes that are written from now on. Returns the label before.
  std::string relabel(std::string label) { return std::exchange(label_, std::move(label)); }

  /// The graph, less the nodes that these outputs do not need.
  ir::Graph finish(Values outputs) &&;

 private:
  struct OpenBlock {
    std::vector<ir::Node> nodes;
    std::map<std::pair<std::string, Values>, ValueId> calls;
  };

  ValueId addValue(ir::Type type, Definition definition, std::string_view name = {});
  ValueId addConstant(const std::string& key, const ir::Literal& literal, ir::Type type);
  ValueId addCall(const std::string& op, Values operands, Source source, size_t depth);

  ir::Graph graph_;
  std::vector<Definition> definitions_;
  std::vector<OpenBlock> open_;  ///< The graph's body first.
  std::unordered_map<std::string, ValueId> constants_;
  std::map<const Shape*, ValueId> bound_;  ///< Copies of a Tensor share their sizes.
  std::string label_;
};

}  // namespace frit::onnx
