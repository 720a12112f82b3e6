// Checks the arguments of a call, and restates them for each step of the pipeline.
#pragma once

#include "lower/values/operand.h"
#include "runtime/internals.h"
#include "runtime/plan.h"

namespace frit {

/// Annotates a graph with the dtypes, ranks and device of example arguments.
AnnotatedGraph annotate(std::shared_ptr<Devices> devices, const ir::Graph& graph, Arguments inputs,
                        Arguments outputs);
/// Stand-ins, without data, for the inputs of a graph whose input types are complete.
std::vector<Argument> declaredInputs(const ir::Graph& graph);

/// As the input's kind has it: an int that is passed for a float becomes one.
inline ScalarArgument scalarInput(const InputKind& kind, Arguments inputs, size_t position) {
  const ScalarArgument given = Internals::scalar(inputs, position);
  if (kind.dtype != DType::Float64 || given.dtype != DType::Int64) return given;
  return {DType::Float64, convert(given.value, given.dtype, DType::Float64)};
}

std::vector<Operand> inputOperands(const AnnotatedGraph& annotated, Arguments inputs);
/// The inputs that the graph mutates, and then the outputs.
std::vector<Result> bindResults(const AnnotatedGraph& annotated, const CallArguments& passed,
                                const Program& program);
std::vector<Extent> argumentExtents(const CallArguments& passed, const std::vector<Result>& results);
std::vector<ArgumentFacts> argumentFacts(const AnnotatedGraph& annotated, const CallArguments& passed,
                                         const Program& program);

/// Whether a CUDA kernel may use 16-byte accesses on it.
inline bool isAligned(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()) % 16 == 0; }

}  // namespace frit
