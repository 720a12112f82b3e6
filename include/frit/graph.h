#pragma once

#include <frit/tensor.h>

#include <concepts>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace frit {

namespace ir {
struct Graph;
class Builder;
}  // namespace ir

/// An input of a graph that is being built, or the result of one of its ops. The operators add ops to that
/// graph, and mean what they do in PyTorch. Either operand may be a number.
class FRIT_API Value {
 public:
  class Operand;

  friend FRIT_API Value operator-(const Value& value);
  friend FRIT_API Value operator+(const Operand& left, const Operand& right);
  friend FRIT_API Value operator-(const Operand& left, const Operand& right);
  friend FRIT_API Value operator*(const Operand& left, const Operand& right);
  friend FRIT_API Value operator/(const Operand& left, const Operand& right);
  friend FRIT_API Value operator<(const Operand& left, const Operand& right);
  friend FRIT_API Value operator<=(const Operand& left, const Operand& right);
  friend FRIT_API Value operator>(const Operand& left, const Operand& right);
  friend FRIT_API Value operator>=(const Operand& left, const Operand& right);

 private:
  friend class ir::Builder;
  Value(std::shared_ptr<ir::Graph> graph, int id) : graph_(std::move(graph)), id_(id) {}

  std::shared_ptr<ir::Graph> graph_;
  int id_;
};

/// What an op takes: a Value, a constant, or a list of these. `std::nullopt` is None.
class Value::Operand {
 public:
  Operand(Value value) : value_(std::move(value)) {}
  Operand(std::nullopt_t) {}
  Operand(std::same_as<bool> auto value) : value_(value) {}
  template <std::integral T>
  requires(!std::same_as<T, bool>) Operand(T value) : value_(static_cast<int64_t>(value)) {}
  Operand(std::floating_point auto value) : value_(static_cast<double>(value)) {}
  Operand(std::string text) : value_(std::move(text)) {}
  Operand(const char* text) : value_(std::string(text)) {}
  Operand(DType dtype) : value_(dtype) {}
  Operand(std::initializer_list<Operand> list) : value_(List(list)) {}
  template <class T>
  Operand(const std::vector<T>& list) : value_(List(list.begin(), list.end())) {}

 private:
  friend class ir::Builder;
  using List = std::vector<Operand>;
  std::variant<std::monostate, Value, bool, int64_t, double, std::string, DType, List> value_;
};

/// What matrix products and convolutions may give up for speed. Each permits all that those before it do.
enum class Precision : uint8_t {
  Exact,
  Bf16,  ///< Operands are rounded to bfloat16, and summed in float32.
  Int8,  ///< Constant weights of matrix products take 8 bits, and so do the values that they multiply.
  Int4,  ///< Those weights take 4 bits.
};

/// A graph of ATen ops, parsed from TorchScript IR or built by hand. A copy is independent of its original.
class FRIT_API Graph {
 public:
  Graph();
  Graph(const Graph& other);
  /// Values follow a graph that is moved. `other` is left empty.
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph other) noexcept;
  ~Graph() = default;

  static Graph parse(std::string_view text);
  /// Reads a file of TorchScript IR, a `.onnx` file, or the folder that `frit.export` wrote. The last two
  /// come with their weights bound.
  static Graph load(const std::string& path);
  /// TorchScript IR that parses back to this graph. Bound inputs are printed as inputs.
  std::string str() const;

  /// Makes an input a constant. It leaves the list of inputs, and the tensor must not change afterwards.
  /// `name` is the input's name, which may lack its trailing `.N` if that is unambiguous.
  void bind(const std::string& name, const Tensor& tensor);

  /// For what is compiled from now on. It starts as Precision::Exact.
  void setPrecision(Precision precision);

  /// Adds a tensor input. Its dtype and sizes are hints, which let getOrCompile do without examples.
  Value input(const std::string& name);
  Value input(const std::string& name, DType dtype, const std::vector<int64_t>& sizes);
  Value intInput(const std::string& name);
  Value floatInput(const std::string& name);
  Value boolInput(const std::string& name);
  /// Adds a copy of a CPU tensor. It becomes part of the graph's text, so prefer `bind` for weights.
  Value constant(const Tensor& tensor);

  /// Adds an op, such as `call("aten::sum", {x, {0, 1}, true})`. It is checked when the graph is compiled.
  Value call(const std::string& op, const std::vector<Value::Operand>& operands);
  /// Adds an op with several results. "prim::ListUnpack" takes apart a result that is a list.
  std::vector<Value> call(const std::string& op, const std::vector<Value::Operand>& operands, int results);
  /// Appends to the graph's results.
  void output(const Value& value);

 private:
  friend const ir::Graph& irOf(const Graph& graph);
  friend Graph graphOf(ir::Graph graph);
  std::shared_ptr<ir::Graph> ir_;
};

}  // namespace frit
