#include "loopnest/machine.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/tensor.h"

namespace frit::loopnest {
namespace {

int64_t offsetOf(const Tensor& tensor, const Shape& position) {
  int64_t offset = 0;
  for (size_t dim = 0; dim < position.size(); ++dim) {
    if (position[dim] < 0 || position[dim] >= tensor.sizes()[dim])
      fail("position {} is outside a buffer of shape {}", str(position), str(tensor.sizes()));
    offset += position[dim] * tensor.strides()[dim];
  }
  return offset;
}

}  // namespace

const std::vector<Machine::Step>& Machine::stepsOf(const Expr& root) {
  std::vector<Step>& steps = steps_[root.node().get()];
  if (!steps.empty()) return steps;
  std::map<const Node*, size_t> positions;
  for (const Expr& node : nodesIn({root})) {
    positions[node.node().get()] = steps.size();
    Step& step = steps.emplace_back(Step{node});
    for (size_t k = 0; k < 3; ++k) step.operands[k] = positions[node->operands[k].node().get()];
    for (const Expr& index : indicesOf(node)) step.indices.push_back(positions[index.node().get()]);
  }
  return steps;
}

Scalar Machine::evaluate(const Step& step, const std::vector<Scalar>& values) const {
  const Node& node = *step.node.node();
  const auto operand = [&](size_t k) { return values[step.operands[k]]; };
  switch (node.op) {
    case Op::Constant:
    case Op::Parameter: return node.value;
    case Op::Cast: return convert(operand(0), node.operands[0].dtype(), node.dtype);
    case Op::Check:
      if (operand(1).integer() == 0) throw Error(node.message);
      return operand(0);
    case Op::Load: {
      const SymbolRef symbol = symbolOf(step.node);
      if (symbol->role != Symbol::Role::Buffer) return variables.at(symbol);
      if (node.operands[0] && operand(0).integer() == 0) return {};
      Shape position;
      for (const size_t index : step.indices) position.push_back(values[index].integer());
      const Tensor& tensor = buffers.at(symbol);
      return readElement(tensor.data(), node.dtype, offsetOf(tensor, position));
    }
    default: return frit::evaluate(node.op, node.operands[0].dtype(), operand(0), operand(1), operand(2));
  }
}

Scalar Machine::evaluate(const Expr& root) {
  const std::vector<Step>& steps = stepsOf(root);
  std::vector<Scalar> values(steps.size());
  for (size_t k = 0; k < steps.size(); ++k) values[k] = evaluate(steps[k], values);
  return values.back();
}

Shape Machine::evaluate(const Exprs& integers) {
  Shape values;
  for (const Expr& value : integers) values.push_back(evaluate(value).integer());
  return values;
}

void Machine::store(const Statement& store) {
  if (std::ranges::count(evaluate(store.guards), 0) != 0) return;
  const Tensor& tensor = buffers.at(symbolOf(store.target));
  writeElement(tensor.data(), store.target.dtype(), offsetOf(tensor, evaluate(indicesOf(store.target))),
               evaluate(store.value));
}

void Machine::run(const Statement& statement) {
  if (statement.target) return store(statement);
  if (statement.buffer) {
    Shape sizes = evaluate(statement.buffer->dims);
    for (int64_t& size : sizes) size = std::max<int64_t>(size, 0);
    const Tensor tensor = emptyHost(sizes, statement.buffer->dtype);
    // These bits are NaN, so that an element which is read before it is written shows.
    std::memset(tensor.data(), 0xff, bytesOf(tensor));
    buffers.insert_or_assign(statement.buffer, tensor);
  }
  const int64_t count = statement.isLoop() ? evaluate(statement.axis.extent).integer() : 1;
  for (int64_t index = 0; index < count; ++index) {
    if (statement.isLoop()) variables[statement.axis.variable] = Scalar::ofInteger(index);
    for (const Statement& child : statement.body) run(child);
  }
}

}  // namespace frit::loopnest
