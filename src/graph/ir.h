// The SSA graph behind frit::Graph. It mirrors TorchScript IR, and knows nothing of what ops mean.
#pragma once

#include <frit/graph.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/hash.h"
#include "base/lru.h"
#include "base/shape.h"

namespace frit::ir {

/// A position in Graph::values.
using ValueId = int;

struct Type {
  enum class Kind { Tensor, Int, Float, Bool, Scalar, None, Module, Other };

  Kind kind = Kind::Tensor;
  std::string text = "Tensor";  ///< As it is printed.
  std::optional<DType> dtype;   ///< What the text says of a tensor. It is a hint: the real tensors decide.
  std::optional<Shape> sizes;   ///< -1 stands for an unknown size.
  std::optional<Shape> strides;
  /// What frit.export says of an input, as `role=example` or `role=weight`. A call must keep the rank of an
  /// example, and the dtype and sizes of a weight.
  enum class Role { Hint, Example, Weight } role = Role::Hint;
};

struct ValueInfo {
  std::string name;  ///< Without the `%`.
  Type type;
};

/// A constant or another attribute. None is the monostate, and lists and tuples are vectors.
struct Literal {
  std::variant<std::monostate, bool, int64_t, double, std::string, Tensor, std::vector<Literal>> value;
  /// Verbatim marks a string that holds text which Frit does not interpret, such as a type or `<Tensor>`.
  enum class Form { Plain, Tuple, Verbatim } form = Form::Plain;
};

struct Node;

struct Block {
  std::vector<ValueId> inputs;
  std::vector<Node> nodes;
  std::vector<ValueId> outputs;
};

struct Node {
  std::string op;  ///< Such as "aten::add".
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::map<std::string, Literal> attributes;
  std::vector<Block> blocks;    ///< The branches of an If, the body of a Loop, or a fusion group's subgraph.
  int line = 0;                 ///< In the text; 0 for a node that was built.
  bool callsSubgraph = false;   ///< Its block is printed after the graph, as `with OP_0 = graph(...)`.
  std::string pythonArguments;  ///< The first argument list of a Python op, `^Name(...)(%x)`.
  std::string label;            ///< What messages call it, if not its op and line: an ONNX node's name.
};

/// A value that comes from outside: a graph input, the end of a GetAttr chain, or a `<Tensor>` constant.
struct Input {
  std::string name;
  ValueId value = 0;
  std::optional<Tensor> bound;  ///< Set by Graph::bind.
};

/// Few graphs are compiled for more dtypes, ranks and compilers than this.
constexpr int64_t kMaxFusionsOfGraph = 64;

struct Graph {
  std::string file;  ///< For messages; empty unless the graph was loaded.
  std::vector<ValueInfo> values;
  Block body;
  /// The unbound ones are the arguments of a call, in order. Modules are not among them, and a node that
  /// defines one of these values does not run.
  std::vector<Input> inputs;
  std::map<std::string, ValueId> names;  ///< Of all values outside subgraphs.
  Precision precision = Precision::Exact;
  /// What was compiled from it with its present weights. No compiler keeps those, so weights go with the
  /// last graph and fusion that the user holds.
  std::shared_ptr<LruCache<void>> fusions = std::make_shared<LruCache<void>>(kMaxFusionsOfGraph);
};

/// Whether the type is a tensor or an optional one.
bool holdsTensor(const Type& type);

/// The position in Graph::inputs of the input called `name`, or else of the one that is called so before a
/// trailing `.N`. Fails if several fit.
std::optional<size_t> findInput(const Graph& graph, std::string_view name);

/// Stands for the graph up to value names, comments and line numbers, with its precision and the identity of
/// bound tensors.
Digest fingerprint(const Graph& graph);

/// As "aten::add (graph.ir:7)".
std::string locate(const Graph& graph, const Node& node);

}  // namespace frit::ir

namespace frit {

const ir::Graph& irOf(const Graph& graph);
Graph graphOf(ir::Graph graph);

}  // namespace frit
