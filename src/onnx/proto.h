// The parts of an ONNX file that Frit uses. Every string_view points into the file's bytes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/ir.h"

namespace frit::onnx::proto {

/// Of subgraphs, function calls and types. The importer follows them by recursion.
constexpr int kMaxDepth = 64;

struct Tensor {
  std::string_view name;
  int elementType = 0;
  Shape sizes;
  std::optional<std::string_view> bytes;
  std::string_view message;  ///< All of it, for elements that are stored as a list of numbers.
  std::map<std::string_view, std::string_view> external;
  bool isExternal = false;
};

struct Dimension {
  int64_t size = -1;      ///< -1 if it is not fixed.
  std::string_view name;  ///< May be empty.
};

struct Type {
  std::string text;     ///< As ONNX Runtime spells it: "seq(tensor(float))".
  int elementType = 0;  ///< 0 unless it is a tensor or a sequence of them, which may be optional.
  bool isSequence = false;
  bool isOptional = false;
  std::optional<std::vector<Dimension>> shape;
};

/// An input or output of a graph.
struct Port {
  std::string_view name;
  Type type;
};

struct Graph;

struct Attribute {
  ir::Literal value;  ///< A number, a string, or a list of either.
  std::shared_ptr<const Tensor> tensor;
  std::shared_ptr<const Graph> graph;
  std::string_view reference;  ///< In a function: the caller's attribute that this one stands for.
};
using Attributes = std::map<std::string_view, Attribute>;

struct Node {
  std::string_view name;
  std::string_view op;
  std::string_view domain;  ///< Empty for the standard ops.
  std::string_view overload;
  std::vector<std::string_view> inputs;  ///< An empty name is an operand that is left out.
  std::vector<std::string_view> outputs;
  Attributes attributes;
};

struct Graph {
  std::string_view name;
  std::string_view description;
  std::vector<Node> nodes;
  std::vector<Tensor> initializers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

/// The version of each domain's ops.
using Opsets = std::map<std::string_view, int64_t>;

struct Function {
  std::string_view domain;
  std::string_view overload;
  Graph body;  ///< Its name is the function's.
  Attributes defaults;
  Opsets opsets;
};

struct Model {
  Graph graph;
  Opsets opsets;
  std::vector<Function> functions;
  std::string_view producer;
  std::string_view domain;
  std::string_view description;
  int64_t version = 0;
  std::map<std::string_view, std::string_view> metadata;
};

/// Fails on bytes that are cut short or are no model. It reads none of a tensor's elements.
Model readModel(std::string_view bytes);

/// The elements of a tensor without `bytes`, as they would lie there, `width` bytes each.
std::string listedElements(const Tensor& tensor, int64_t width);

}  // namespace frit::onnx::proto
