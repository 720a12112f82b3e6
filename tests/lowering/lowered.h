// Lowers graph text for given inputs, and interprets the result.
#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"
#include "interp/interpreter.h"
#include "lower/lower_graph.h"

namespace frit::test {

/// The elements 0, 1, 2 and so on.
inline Tensor counting(const Shape& sizes, DType dtype = DType::Float32) {
  Tensor tensor = emptyHost(sizes, dtype);
  for (int64_t k = 0; k < tensor.numel(); ++k) {
    writeElement(tensor.data(), dtype, k, convert(Scalar::ofInteger(k), DType::Int64, dtype));
  }
  return tensor;
}

inline std::vector<double> elementsOf(const Tensor& tensor) {
  std::vector<double> elements;
  for (int64_t k = 0; k < tensor.numel(); ++k) {
    elements.push_back(
        convert(readElement(tensor.data(), tensor.dtype(), k), tensor.dtype(), DType::Float64).real());
  }
  return elements;
}

inline Program lowered(const Graph& graph, const std::vector<Tensor>& inputs,
                       Device::Kind device = Device::CPU) {
  std::vector<Operand> arguments;
  for (const Tensor& input : inputs) {
    arguments.emplace_back(
        inputStage(static_cast<int>(arguments.size()), input.dtype(), input.sizes(), input.strides()));
  }
  return lowerGraph(irOf(graph), arguments, device);
}

inline Program lowered(const std::string& text, const std::vector<Tensor>& inputs,
                       Device::Kind device = Device::CPU) {
  return lowered(Graph::parse(text), inputs, device);
}

/// The elements of each result.
using Results = std::vector<std::vector<double>>;

inline Results resultsOf(const Program& program, const std::vector<Tensor>& inputs) {
  Results results;
  for (const Tensor& result : interpret(program, inputs)) results.push_back(elementsOf(result));
  return results;
}

inline Results resultsOf(const std::string& text, const std::vector<Tensor>& inputs) {
  return resultsOf(lowered(text, inputs), inputs);
}

}  // namespace frit::test
