// What planning decides about a library. From here on it is only printed and compiled.
#pragma once

#include <optional>

#include "aot/build.h"
#include "aot/bundle.h"
#include "aot/targets.h"
#include "aot/weights_file.h"

namespace frit::aot {

/// A size that only a call can tell has the range kAnySize.
struct Port {
  std::string name;
  DType dtype = DType::Bool;
  std::vector<Range> sizes;
};

constexpr Range kAnySize{0, -1};

struct TargetCode {
  std::vector<KernelSource> kernels;
  std::string plan;  ///< See built::Target.
};

struct Contents {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<TargetCode> targets;
  std::string bundle;  ///< Empty unless the library holds the planner.
};

/// One argument of the graph, with the sizes that it may have.
struct Input {
  std::string name;
  ArgumentType type;
  std::vector<Range> sizes;
  std::optional<Tensor> example;
};

/// What the steps of a build share.
struct Build {
  const Order& order;
  std::vector<Input> inputs;
  const Compilers& compilers;
  WeightsFile& weights;
};

/// Fills in the outputs and targets. Returns false, with nothing changed, if one plan is not enough.
bool planFixed(const Build& build, Contents& contents);
/// Plans many sizes, to collect the kernels, folded constants and forms of weights that the planner will
/// want.
void planRanges(const Build& build, Contents& contents);

}  // namespace frit::aot
