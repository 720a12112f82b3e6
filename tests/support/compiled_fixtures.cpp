#include "support/compiled_fixtures.h"

#include <algorithm>
#include <set>

namespace frit::test {
namespace {

constexpr size_t kFixturesInOneGraph = 64;

/// Adds the faults of `batch` to `faults`. Throws if its graph fails.
void runTogether(const FusionCompiler& compiler, std::span<const Fixture> batch, Device device,
                 std::vector<std::string>& faults) {
  std::vector<Argument> arguments;
  std::vector<Tensor> inputs;  // scalars have a placeholder, which keeps the positions
  for (const Fixture& fixture : batch) {
    for (const FixtureInput& input : fixture.inputs) {
      const auto* tensor = std::get_if<Tensor>(&input);
      inputs.push_back(tensor != nullptr ? tensor->to(device) : Tensor::empty({0}, DType::Bool));
      arguments.push_back(tensor != nullptr ? inputs.back()
                                            : std::visit([](auto value) { return Argument(value); }, input));
    }
  }
  std::vector<Tensor> outputs =
      compiler.getOrCompile(Graph::parse(graphText(batch)), arguments)->run(arguments);
  for (Tensor& tensor : inputs) tensor = tensor.to(Device::cpu());
  for (Tensor& tensor : outputs) tensor = tensor.to(Device::cpu());

  std::span<const Tensor> inputsLeft = inputs;
  std::span<const Tensor> outputsLeft = outputs;
  for (const Fixture& fixture : batch) {
    const size_t count = std::min(fixture.outputs.size(), outputsLeft.size());
    const std::string fault = outcomeDifference(fixture, outputsLeft.first(count), inputsLeft);
    if (!fault.empty()) faults.push_back(fault + ": " + describe(fixture));
    inputsLeft = inputsLeft.subspan(fixture.inputs.size());
    outputsLeft = outputsLeft.subspan(count);
  }
}

/// Halves a batch that fails until the fixtures at fault stand alone.
void runOrBisect(const FusionCompiler& compiler, std::span<const Fixture> batch, Device device,
                 std::vector<std::string>& faults) {
  try {
    runTogether(compiler, batch, device, faults);
  } catch (const Error& error) {
    if (batch.size() == 1) {
      const std::string fault = errorDifference(batch[0], error.what());
      if (!fault.empty()) faults.push_back(fault + ": " + describe(batch[0]));
      return;
    }
    const size_t before = faults.size();
    runOrBisect(compiler, batch.first(batch.size() / 2), device, faults);
    runOrBisect(compiler, batch.subspan(batch.size() / 2), device, faults);
    if (faults.size() == before) faults.push_back(error.what() + (": only together:\n" + graphText(batch)));
  }
}

}  // namespace

std::vector<Fixture> sampleFixtures(const std::vector<Fixture>& fixtures, int stride) {
  std::vector<Fixture> sample;
  std::set<std::string> ops;
  for (auto row = fixtures.begin(), end = row; row != fixtures.end(); row = end) {
    end = std::find_if(row, fixtures.end(), [&](const Fixture& other) { return other.row != row->row; });
    std::vector<Fixture> cases;
    std::copy_if(row, end, std::back_inserter(cases), [](const Fixture& fixture) { return !fixture.fails; });
    if (cases.empty()) cases.assign(row, end);
    // The dtypes take turns.
    if (ops.insert(row->op).second || row->row % stride == 0)
      sample.push_back(cases[sample.size() % cases.size()]);
  }
  return sample;
}

std::vector<Fixture> spreadOfFixtures(size_t stride) {
  std::vector<Fixture> spread;
  for (const std::string& family : cudaFixtureFamilies()) {
    const std::vector<Fixture> all = loadFixtures(family);
    for (size_t k = 0; k < all.size(); k += stride) spread.push_back(all[k]);
  }
  return spread;
}

std::vector<std::string> compiledFaults(const FusionCompiler& compiler, std::vector<Fixture> fixtures,
                                        Device device) {
  const auto failing = std::stable_partition(fixtures.begin(), fixtures.end(),
                                             [](const Fixture& fixture) { return !fixture.fails; });
  std::vector<std::string> faults;
  for (std::span<const Fixture> rest(fixtures.begin(), failing); !rest.empty();) {
    const size_t count = std::min(rest.size(), kFixturesInOneGraph);
    runOrBisect(compiler, rest.first(count), device, faults);
    rest = rest.subspan(count);
  }
  for (const Fixture& fixture : std::span(failing, fixtures.end()))
    runOrBisect(compiler, {&fixture, 1}, device, faults);
  return faults;
}

}  // namespace frit::test
