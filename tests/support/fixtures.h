// Eager PyTorch's results for small graphs, as tools/fixtures recorded them.
#pragma once

#include <frit/tensor.h>

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace frit::test {

/// How close a float must be. What is unset is torch.testing.assert_close's default for its dtype.
struct Tolerance {
  std::optional<double> relative;
  std::optional<double> absolute;
  bool signedZeros = false;
};

using FixtureInput = std::variant<Tensor, bool, int64_t, double>;

/// One row of a family, in one dtype.
struct Fixture {
  std::string op;  ///< The last of the graph.
  int row = 0;
  DType dtype = DType::Float32;
  std::string parameters;  ///< The three parts of the graph's text.
  std::string body;
  std::string results;

  std::vector<FixtureInput> inputs;  ///< Tensors that no other fixture shares.
  bool fails = false;
  std::string error;  ///< If it fails: its line of the family's file in tests/ops/errors.
  std::vector<Tensor> outputs;
  std::vector<std::pair<size_t, Tensor>> mutated;  ///< The inputs that change, with their new values.
  Tolerance tolerance;
};

/// The names of the files in tests/ops/fixtures, in order.
std::vector<std::string> fixtureFamilies();
/// The same, less those whose ops need routines, cuts or loops.
std::vector<std::string> cudaFixtureFamilies();
std::vector<Fixture> loadFixtures(const std::string& family);

/// The file that has a line for each failing fixture of a family, in order, with the error that Frit must
/// give.
std::string errorsFile(const std::string& family);
/// An error's message as that file has it: after the dtype, and without the place in the graph.
std::string errorLine(const Fixture& fixture, const std::string& message);
/// Says how an error differs from what the fixture expects. It is empty if they match.
std::string errorDifference(const Fixture& fixture, const std::string& message);

/// One graph with the inputs and the results of all of `fixtures`, in order.
std::string graphText(std::span<const Fixture> fixtures);
/// Names the fixture and shows its graph.
std::string describe(const Fixture& fixture);

/// Says how two host tensors differ in dtype, sizes or an element. It is empty if they match.
std::string difference(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance = {});

/// The same for a whole run that did not fail. `inputs` are as the run left them; only tensors matter.
std::string outcomeDifference(const Fixture& fixture, std::span<const Tensor> outputs,
                              std::span<const Tensor> inputs);

}  // namespace frit::test
