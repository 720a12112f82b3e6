// Checks the lowerings against PyTorch, without fusion or code generation in between.
#include "support/fixtures.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>

#include "base/tensor.h"
#include "interp/interpreter.h"
#include "lower/lower_graph.h"
#include "lower/registry.h"
#include "support/tensors.h"

namespace frit::test {
namespace {

/// An input as lowerGraph takes it, and the tensor that the interpreter reads for it.
std::pair<Operand, Tensor> bindInput(const FixtureInput& input, int position) {
  if (const auto* tensor = std::get_if<Tensor>(&input)) {
    return {inputStage(position, tensor->dtype(), tensor->sizes(), tensor->strides()), *tensor};
  }
  Number number{.varying = true};
  if (const auto* real = std::get_if<double>(&input)) {
    number.dtype = DType::Float64;
    number.value = Scalar::ofReal(*real);
    number.runtime = inputStage(position, DType::Float64, {}, {}).load({});
  } else if (const auto* flag = std::get_if<bool>(&input)) {
    number.dtype = DType::Bool;
    number.value = Scalar::ofInteger(*flag ? 1 : 0);
  } else {
    number.value = Scalar::ofInteger(std::get<int64_t>(input));
  }
  const Tensor tensor = emptyHost({}, number.dtype);
  writeElement(tensor.data(), number.dtype, 0, number.value);
  return {number, tensor};
}

/// The runtime acts at cuts and supplies random keys. Without a compiler it interprets each segment.
std::vector<Tensor> runInSegments(const Graph& graph, const Fixture& fixture) {
  std::vector<Argument> arguments;
  for (const FixtureInput& input : fixture.inputs)
    arguments.push_back(std::visit([](const auto& value) { return Argument(value); }, input));
  return interpreting().getOrCompile(graph, arguments)->run(arguments);
}

/// How the interpreter's results differ from the fixture's. It is empty if they match. An expected
/// error is also added to `errors`.
std::string interpretedDifference(const Fixture& fixture, std::string& errors) {
  std::vector<Operand> operands;
  std::vector<Tensor> tensors;
  for (const FixtureInput& input : fixture.inputs) {
    auto [operand, tensor] = bindInput(input, static_cast<int>(tensors.size()));
    operands.push_back(std::move(operand));
    tensors.push_back(std::move(tensor));
  }
  const Graph graph = Graph::parse(graphText({&fixture, 1}));
  try {
    Cuts cuts;
    const Program program = lowerGraph(irOf(graph), operands, Device::CPU, &cuts);
    if (cuts.random || !cuts.made.empty())
      return outcomeDifference(fixture, runInSegments(graph, fixture), tensors);
    const std::vector<Tensor> results = interpret(program, tensors);
    const size_t count = program.outputs.size();
    for (size_t k = 0; k < program.writeBacks.size(); ++k) {
      tensors.at(program.writeBacks[k].input->argument) = results.at(count + k);
    }
    return outcomeDifference(fixture, std::span(results).first(count), tensors);
  } catch (const Error& error) {
    if (fixture.fails) errors += errorLine(fixture, error.what()) + "\n";
    return errorDifference(fixture, error.what());
  }
}

// FRIT_TEST_REWRITE=1 saves the errors as they are now. Check that each new one is what its row was written
// for.
TEST_CASE("the interpreter gives PyTorch's results") {
  for (const std::string& family : fixtureFamilies()) {
    SUBCASE(family.c_str()) {
      std::string errors;
      for (const Fixture& fixture : loadFixtures(family)) {
        const std::string fault = interpretedDifference(fixture, errors);
        CHECK_MESSAGE(fault.empty(), fault, ": ", describe(fixture));
      }
      if (std::getenv("FRIT_TEST_REWRITE") != nullptr && !errors.empty())
        std::ofstream(errorsFile(family)) << errors;
    }
  }
}

TEST_CASE("every op has a fixture") {
  std::set<std::string> bodies;
  for (const std::string& family : fixtureFamilies()) {
    for (const Fixture& fixture : loadFixtures(family)) {
      if (!fixture.fails) bodies.insert(fixture.body);
    }
  }
  for (const OpListing& op : listOps()) {
    // Folded ops never reach a kernel, and eager PyTorch has no such ops to record.
    if (op.opClass == OpClass::Folded) continue;
    const std::string use = "= " + op.name + "(";
    const bool used = std::ranges::any_of(
        bodies, [&](const std::string& body) { return body.find(use) != std::string::npos; });
    CHECK_MESSAGE(used, op.name, " needs a row in tools/fixtures/families");
  }
}

}  // namespace
}  // namespace frit::test
