// Builds graphs by hand. The nodes are those that TorchScript would print for the same code.
#include <algorithm>

#include "base/error.h"
#include "base/tensor.h"
#include "graph/type.h"

namespace frit {

class ir::Builder {
 public:
  explicit Builder(std::shared_ptr<Graph> graph) : graph_(std::move(graph)) {}

  /// For the graph that an operator's operands belong to.
  static Builder of(const Value::Operand& left, const Value::Operand& right) {
    for (const Value::Operand* operand : {&left, &right}) {
      if (const auto* value = std::get_if<Value>(&operand->value_)) {
        if (value->graph_) return Builder(value->graph_);
      }
    }
    fail("an operator needs a Value as one of its operands");
  }

  static bool isTensor(const Value::Operand& operand) {
    const auto* value = std::get_if<Value>(&operand.value_);
    return value != nullptr && value->graph_ && holdsTensor(value->graph_->values[value->id_].type);
  }

  Value input(const std::string& name, Type type) {
    if (!isName(name)) fail("Graph::input: {} is not made of letters, digits, '_' and '.'", quote(name));
    if (const auto taken = graph_->names.find(name); taken != graph_->names.end()) {
      const auto holdsName = [&](const Input& input) { return input.value == taken->second; };
      if (std::any_of(graph_->inputs.begin(), graph_->inputs.end(), holdsName)) {
        fail("Graph::input: the graph has an input '{}' already", name);
      }
      rename(taken->second, freshName());
    }
    const ValueId value = addValue(name, std::move(type));
    // Inputs of the header come before a module's weights, as they do when the text is parsed.
    auto& header = graph_->body.inputs;
    const auto position = std::count_if(header.begin(), header.end(), [&](ValueId other) {
      return graph_->values[other].type.kind != Type::Kind::Module;
    });
    graph_->inputs.insert(graph_->inputs.begin() + position, {name, value});
    header.push_back(value);
    return {graph_, value};
  }

  Value constant(Literal literal, Type type) {
    Node node{"prim::Constant"};
    if (type.kind != Type::Kind::None) node.attributes["value"] = std::move(literal);
    return append(std::move(node), type, 1)[0];
  }

  std::vector<Value> call(const std::string& op, const std::vector<Value::Operand>& operands, int results,
                          const Type& type = {}) {
    const size_t colons = op.find("::");
    if (colons == std::string::npos || !isName(op.substr(0, colons)) || !isName(op.substr(colons + 2))) {
      fail("Graph::call: expected an op such as aten::add, found {}", quote(op));
    }
    if (results < 0 || results > kMaxItems) fail("Graph::call: {} cannot have {} results", op, results);
    return append({op, valuesOf(operands)}, type, results);
  }

  void output(const Value& value) { graph_->body.outputs.push_back(idOf(value)); }

 private:
  ValueId idOf(const Value& value) const {
    if (value.graph_ != graph_) fail("a Value can be used only in the graph that made it");
    return value.id_;
  }

  std::vector<ValueId> valuesOf(const std::vector<Value::Operand>& operands) {
    std::vector<ValueId> values;
    values.reserve(operands.size());
    for (const Value::Operand& operand : operands) {
      values.push_back(
          idOf(std::visit([this](const auto& item) { return this->valueOf(item); }, operand.value_)));
    }
    return values;
  }

  static Value valueOf(const Value& value) { return value; }
  Value valueOf(std::monostate /*none*/) { return constant({}, namedType("NoneType")); }
  Value valueOf(bool flag) { return constant({flag}, namedType("bool")); }
  Value valueOf(int64_t integer) { return constant({integer}, namedType("int")); }
  Value valueOf(double real) { return constant({real}, namedType("float")); }
  Value valueOf(const std::string& text) { return constant({text}, namedType("str")); }
  Value valueOf(DType dtype) { return valueOf(scalarTypeCode(dtype)); }

  Value valueOf(const std::vector<Value::Operand>& list) {
    std::vector<ValueId> items = valuesOf(list);
    std::string element = "int";
    std::string suffix = "[]";
    for (const ValueId item : items) {
      const Type& type = graph_->values[item].type;
      if (type.kind == Type::Kind::None) {
        suffix = "?[]";
      } else {
        element = type.kind == Type::Kind::Tensor ? "Tensor" : type.text;
      }
    }
    return append({"prim::ListConstruct", std::move(items)}, namedType(element + suffix), 1)[0];
  }

  std::vector<Value> append(Node node, const Type& type, int results) {
    std::vector<Value> values;
    for (int result = 0; result < results; ++result) {
      node.outputs.push_back(addValue(freshName(), type));
      values.push_back({graph_, node.outputs.back()});
    }
    graph_->body.nodes.push_back(std::move(node));
    return values;
  }

  ValueId addValue(const std::string& name, Type type) {
    const auto value = static_cast<ValueId>(graph_->values.size());
    graph_->values.push_back({"", std::move(type)});
    rename(value, name);
    return value;
  }

  void rename(ValueId value, const std::string& name) {
    graph_->values[value].name = name;
    graph_->names[name] = value;
  }

  std::string freshName() const {
    std::string name = std::to_string(graph_->values.size());
    while (graph_->names.contains(name)) name += ".1";
    return name;
  }

  std::shared_ptr<Graph> graph_;
};

namespace {

/// `op` takes a tensor first. So where only `right` is one, `reflected` is called on the swapped operands.
/// `alpha` says whether the tensor forms take that factor.
Value applyOperator(const char* op, const char* reflected, const Value::Operand& left,
                    const Value::Operand& right, bool alpha = false) {
  ir::Builder builder = ir::Builder::of(left, right);
  const bool straight = ir::Builder::isTensor(left);
  if (!straight && !ir::Builder::isTensor(right)) {
    return builder.call(op, {left, right}, 1, ir::namedType("Scalar"))[0];
  }
  std::vector<Value::Operand> operands = {straight ? left : right, straight ? right : left};
  if (alpha) operands.emplace_back(1);
  return builder.call(straight ? op : reflected, operands, 1)[0];
}

}  // namespace

Value operator-(const Value& value) {
  const ir::Type type = ir::namedType(ir::Builder::isTensor(value) ? "Tensor" : "Scalar");
  return ir::Builder::of(value, value).call("aten::neg", {value}, 1, type)[0];
}

Value operator+(const Value::Operand& left, const Value::Operand& right) {
  return applyOperator("aten::add", "aten::add", left, right, true);
}

Value operator-(const Value::Operand& left, const Value::Operand& right) {
  return applyOperator("aten::sub", "aten::rsub", left, right, true);
}

Value operator*(const Value::Operand& left, const Value::Operand& right) {
  return applyOperator("aten::mul", "aten::mul", left, right);
}

Value operator/(const Value::Operand& left, const Value::Operand& right) {
  if (!ir::Builder::isTensor(left) && ir::Builder::isTensor(right)) {
    // Tensor.__rtruediv__ rounds twice in this way.
    return ir::Builder::of(left, right).call("aten::reciprocal", {right}, 1)[0] * left;
  }
  return applyOperator("aten::div", "aten::div", left, right);
}

Value operator<(const Value::Operand& left, const Value::Operand& right) {
  return applyOperator("aten::lt", "aten::gt", left, right);
}

Value operator<=(const Value::Operand& left, const Value::Operand& right) {
  return applyOperator("aten::le", "aten::ge", left, right);
}

Value operator>(const Value::Operand& left, const Value::Operand& right) {
  return applyOperator("aten::gt", "aten::lt", left, right);
}

Value operator>=(const Value::Operand& left, const Value::Operand& right) {
  return applyOperator("aten::ge", "aten::le", left, right);
}

Value Graph::input(const std::string& name) { return ir::Builder(ir_).input(name, {}); }
Value Graph::intInput(const std::string& name) { return ir::Builder(ir_).input(name, ir::namedType("int")); }
Value Graph::floatInput(const std::string& name) {
  return ir::Builder(ir_).input(name, ir::namedType("float"));
}
Value Graph::boolInput(const std::string& name) {
  return ir::Builder(ir_).input(name, ir::namedType("bool"));
}

Value Graph::input(const std::string& name, DType dtype, const Shape& sizes) {
  return ir::Builder(ir_).input(name, ir::tensorType(dtype, sizes));
}

Value Graph::constant(const Tensor& tensor) {
  if (tensor.device().kind != Device::CPU || isQuantized(tensor.dtype())) {
    fail("Graph::constant: cannot hold a {} tensor on {}; bind it to an input", name(tensor.dtype()),
         frit::str(tensor.device()));
  }
  const Tensor copy = emptyHost(tensor.sizes(), tensor.dtype());
  copyElements(tensor, copy);
  return ir::Builder(ir_).constant({copy}, ir::tensorType(copy.dtype(), copy.sizes()));
}

Value Graph::call(const std::string& op, const std::vector<Value::Operand>& operands) {
  return call(op, operands, 1)[0];
}

std::vector<Value> Graph::call(const std::string& op, const std::vector<Value::Operand>& operands,
                               int results) {
  return ir::Builder(ir_).call(op, operands, results);
}

void Graph::output(const Value& value) { ir::Builder(ir_).output(value); }

}  // namespace frit
