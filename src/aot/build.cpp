// The steps of a build, in order.
#include "aot/build.h"

#include <algorithm>

#include "aot/link.h"
#include "aot/publish.h"
#include "aot/signals.h"
#include "base/error.h"
#include "runtime/internals.h"

namespace frit::aot {
namespace {

std::vector<Input> inputsOf(const Order& order) {
  std::vector<Input> inputs;
  for (const ir::Input& declared : irOf(order.graph).inputs) {
    if (declared.bound) continue;
    const size_t position = inputs.size();
    Input& input = inputs.emplace_back(
        Input{declared.name, ArgumentType::of(order.examples, position), order.ranges[position]});
    const Tensor* example = Internals::tensor(order.examples, position);
    if (example == nullptr && !input.sizes.empty())
      fail("the input {} is not a tensor, so it has no shape", input.name);
    if (example == nullptr) continue;
    input.example = *example;
    if (input.sizes.empty()) {
      for (const int64_t size : example->sizes()) input.sizes.push_back({size, size});
    }
    if (std::ssize(input.sizes) != input.type.rank)
      fail("the input {} has rank {}, but its shape has {} sizes", input.name, input.type.rank,
           input.sizes.size());
  }
  return inputs;
}

void checkRanks(const char* what, const std::vector<Port>& ports) {
  for (const Port& port : ports) {
    if (std::ssize(port.sizes) > built::kMaxRank)
      fail("the {} {} has rank {}, but a frit_array holds at most {}", what, port.name, port.sizes.size(),
           built::kMaxRank);
  }
}

}  // namespace

void checkName(const std::string& name) {
  const auto isLetter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; };
  const auto isPart = [&](char c) { return isLetter(c) || (c >= '0' && c <= '9'); };
  if (name.empty() || !isLetter(name[0]) || !std::ranges::all_of(name, isPart))
    fail("the name '{}' is not a C identifier: use letters, digits and _, and start with no digit", name);
}

void build(const Order& order) {
  checkName(order.name);
  checkFolder(order.folder);
  const SignalsHeld held;
  const Compilers compilers = findCompilers(order.config, order.targets);
  const ScratchFolder scratch;
  std::vector<std::string> files{order.name + ".weights", "lib" + order.name + ".so", order.name + ".h"};
  WeightsFile weights(scratch.file(files[0]));
  const Build build{order, inputsOf(order), compilers, weights};

  Contents contents;
  for (const Input& input : build.inputs) {
    if (!input.type.isScalar) contents.inputs.push_back({input.name, input.type.dtype, input.sizes});
  }
  checkRanks("input", contents.inputs);
  order.progress("planning");
  const std::string planner = planFixed(build, contents) ? "" : findPlanner(compilers);
  if (!planner.empty()) planRanges(build, contents);
  const std::vector<std::string> names = order.outputNames(contents.outputs.size());
  for (size_t k = 0; k < names.size(); ++k) contents.outputs[k].name = names[k];
  checkRanks("output", contents.outputs);

  const Sources sources = printSources(build, contents);
  order.progress(fmt::format("compiling {} kernels", contents.targets[0].kernels.size()));
  linkLibrary(build, sources, planner, scratch);
  writeNewFile(scratch.file(files[2]), sources.header);
  const std::string single = order.name + ".cpp";
  if (planner.empty()) writeNewFile(scratch.file(files.emplace_back(single)), sources.single);

  publish(scratch.path(), files, order.folder);
  // The source of an earlier build would not go with these weights. A file that Frit did not write stays.
  const std::filesystem::path stale = std::filesystem::path(order.folder) / single;
  if (!planner.empty() && readWholeFile(stale).starts_with("// A model built by Frit"))
    std::filesystem::remove(stale);
}

}  // namespace frit::aot
