// Turns the nodes of a model into a graph. importer.cpp walks graphs and functions, nodes.cpp applies the
// table to one node, and control.cpp has the ops that become blocks.
#pragma once

#include <unordered_map>

#include "onnx/elements.h"
#include "onnx/storage.h"
#include "onnx/table.h"
#include "onnx/writer.h"

namespace frit::onnx {

/// What a name in the model stands for.
struct Symbol {
  ValueId value = 0;
  const ElementType* carried = nullptr;  ///< Its element type, if its dtype only stands in for that.
};
using Symbols = std::vector<Symbol>;

/// The names that a graph or a function's body sees.
struct Scope {
  const Scope* outer = nullptr;
  const proto::Opsets* opsets = nullptr;
  const proto::Attributes* arguments = nullptr;  ///< The attributes that the function was called with.
  std::unordered_map<std::string_view, Symbol> symbols;
  std::unordered_map<std::string_view, const proto::Tensor*> initializers;  ///< Read when first used.
};

/// One node, with its references looked up.
struct Use {
  const proto::Node& node;
  const Scope& scope;
  Symbols inputs;  ///< An input that is left out is None.
  proto::Attributes attributes;
  /// Names that a formula may use besides the attributes.
  std::map<std::string, ValueId, std::less<>> locals;
};

class Importer {
 public:
  Importer(const proto::Model& model, Storage& storage, Writer& writer);

  /// The outputs of the model's graph. An input that is not given is its initializer.
  /// Fails with a line for each kind of node that cannot be imported.
  Symbols run(std::unordered_map<std::string_view, Symbol> inputs);

 private:
  Symbols importGraph(const proto::Graph& graph, Scope scope);
  Symbols importSubgraph(const Use& use, std::string_view attribute, const Symbols& inputs);
  Symbols importFunction(const proto::Function& function, const Use& use);
  void importNode(const proto::Node& node, Scope& scope);
  Symbols resultsOf(const proto::Node& node, const Scope& scope);
  Symbol lookUp(std::string_view name, const Scope& scope);

  Symbol importTensor(const proto::Tensor& stored);
  Symbol importConstant(const Use& use);
  Symbols applyRow(const Row& row, Use& use);
  ValueId evaluate(const Formula& formula, const Use& use);
  ValueId evaluate(std::string_view formula, const Use& use) { return evaluate(parseFormula(formula), use); }
  ValueId evaluateCall(const Formula& formula, const Use& use);
  ValueId item(ValueId list, size_t position);
  /// Drops the bits that an unsigned type does not have.
  ValueId wrap(ValueId value, const ElementType& type);

  Symbols importIf(Use& use);
  Symbols importLoop(Use& use);
  Symbols importScan(Use& use);
  Symbols importSequenceMap(Use& use);
  Symbols importRecurrent(Use& use);
  /// A prim::Loop. `step` takes the trip's number and the carried values. It gives whether to go on, their
  /// next values, and then any that are to be stacked.
  Symbols writeLoop(ValueId trips, ValueId condition, const Symbols& carried,
                    const std::function<Symbols(ValueId, const Symbols&)>& step);

  const proto::Model& model_;
  Storage& storage_;
  Writer& writer_;
  std::map<std::array<std::string_view, 3>, const proto::Function*> functions_;
  std::vector<const proto::Graph*> entered_;
  int64_t work_ = 0;
  std::map<std::string, size_t> problemKinds_;             ///< Positions in `problems_`.
  std::vector<std::pair<std::string, int64_t>> problems_;  ///< The first node's message, and how many more.
};

/// Fails unless the node has none of that name, or one of this kind.
int64_t integerAttribute(const Use& use, std::string_view name, int64_t otherwise);
/// Fails on an attribute that is not among `known`, since it might change the result.
void checkAttributes(const Use& use, const std::set<std::string, std::less<>>& known);

}  // namespace frit::onnx
