#include "support/kernel_forms.h"

#include "base/tensor.h"
#include "support/tensors.h"

namespace frit::test {
namespace {

/// So many operands, each with strides of its own, that they pass 4 KB of parameters.
KernelForm wideSum() {
  KernelForm form{"const Params* table"};
  std::vector<Value> terms;
  for (int k = 0; k < 60; ++k) {
    std::vector<int> order{0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    std::swap(order[k % 10], order[k * 7 % 9]);
    form.inputs.push_back(laidOut(wholeNumbers(Shape(10, 2)), order));
    const Value x = form.graph.input("x" + std::to_string(k));
    terms.push_back(k == 0 ? x : terms.back() + x);
  }
  form.graph.output(terms.back());
  return form;
}

Graph subtractRowSumInPlace() {
  Graph graph;
  const Value x = graph.input("x");
  graph.output(graph.call("aten::sub_", {x, graph.call("aten::sum", {x, std::vector{-1}, true})}));
  return graph;
}

Graph scatterAdd() {
  Graph graph;
  const Value x = graph.input("x");
  const Value index = graph.input("index");
  graph.output(graph.call("aten::scatter_add", {x, 0, index, graph.input("source")}));
  return graph;
}

}  // namespace

Tensor wholeNumbers(const Shape& sizes, DType dtype) {
  static uint64_t state = 1;
  Tensor tensor = emptyHost(sizes, dtype);
  for (int64_t k = 0; k < tensor.numel(); ++k) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const Scalar value = Scalar::ofInteger(static_cast<int64_t>(state >> 33) % 7);
    writeElement(tensor.data(), dtype, k, convert(value, DType::Int64, dtype));
  }
  return tensor;
}

Tensor laidOut(const Tensor& tensor, const std::vector<int>& order) {
  Shape strides(order.size());
  int64_t stride = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    strides[*dim] = stride;
    stride *= tensor.sizes()[*dim];
  }
  Tensor copy = viewOf(emptyHost({stride}, tensor.dtype()), tensor.sizes(), strides);
  copyElements(tensor, copy);
  return copy;
}

Graph graphOfOp(const std::string& op, int inputs, const std::vector<Value::Operand>& constants) {
  Graph graph;
  std::vector<Value::Operand> operands;
  for (int k = 0; k < inputs; ++k) operands.emplace_back(graph.input("x" + std::to_string(k)));
  for (const Value::Operand& constant : constants) operands.push_back(constant);
  graph.output(graph.call(op, operands));
  return graph;
}

std::vector<KernelForm> kernelForms() {
  using enum DType;
  const auto of = [](const Shape& sizes, DType dtype = Float32) { return wholeNumbers(sizes, dtype); };
  const auto along = [](const char* op, int dim) { return graphOfOp(op, 1, {std::vector{dim}}); };
  const Graph add = graphOfOp("aten::add", 2);
  const Graph softmax = graphOfOp("aten::softmax", 1, {-1});
  return {
      {"L = 4", add, {of({2051}), of({2051})}},
      {"L = 8", add, {of({9, 264}, BFloat16), of({264}, BFloat16)}},
      {"loadStrided", add, {of({999}, Float16), viewOf(of({1000}, Float16), {999}, {1}, 1)}},
      {"tile1", add, {of({3, 45, 70}), laidOut(of({3, 45, 70}), {0, 2, 1})}},
      {"tile1", add, {of({64, 128}, Int8), laidOut(of({64, 128}, Int8), {1, 0})}},
      {"Divisor<i32> by", graphOfOp("aten::roll", 1, {std::vector{7}}), {laidOut(of({33, 19}), {1, 0})}},
      {"kTeam = 8,", softmax, {of({37, 72})}},
      {"kUnrolled = 5", softmax, {of({37, 77})}},
      {"min<I>(p.width", softmax, {viewOf(of({6, 80}), {6, 77}, {80, 1})}},
      {"kTeam = 64,", softmax, {of({5, 1000})}},
      {"kTeam = 1024,", softmax, {of({2, 5000}, Float64)}},
      {"block < last", softmax, {of({2, 17001})}},
      {"p.phase == 1", softmax, {of({1, 70001})}},
      {"kTeam = 32,", subtractRowSumInPlace(), {of({11, 300})}},
      {"kSpacing = 32", along("aten::sum", 0), {of({70, 131}, Int32)}},
      {"kSpacing = 4", along("aten::amax", 0), {of({3000, 5})}},
      {"p.phase == 0", along("aten::sum", 0), {of({700, 40})}},
      {"kTeam = 1,", along("aten::sum", 1), {of({300, 7, 4})}},
      {"Min", graphOfOp("aten::argmax", 1, {1}), {of({9, 200})}},
      {"kTeam = 32,", graphOfOp("aten::cumsum", 1, {1}), {of({11, 100})}},
      {"kTeam = 256,", graphOfOp("aten::cumsum", 1, {1}), {of({2, 1300}, Int64)}},
      {"kTeam = 1,", graphOfOp("aten::cumsum", 1, {0}), {of({50, 40})}},
      {"*p.failure", scatterAdd(), {of({7, 40}), of({30, 40}, Int64), of({30, 40})}},
      wideSum(),
  };
}

}  // namespace frit::test
