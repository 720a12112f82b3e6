// Where the time of a call on the CPU goes.
#pragma once

#include <frit/compiler.h>

#include <string>
#include <vector>

namespace frit {

struct StepProfile {
  std::string ops;
  std::string loops;
  std::string method;
  double seconds = 0;  ///< The median, and for a step in a loop that of all its turns together.
  double flops = 0;    ///< Two for each product of a contraction, as if it were summed plainly.
  double bytes = 0;
};

/// One run of a step, in seconds from the start of its call.
struct StepRun {
  size_t step = 0;
  double start = 0;
  double end = 0;
};

struct Profile {
  std::vector<StepProfile> steps;
  std::vector<StepRun> timeline;  ///< Of the last call.
  double callSeconds = 0;  ///< The median of calls that were not profiled, in turns with those that were.
};

/// Compiles the graph afresh, and runs it for about `seconds`.
Profile profile(const Graph& graph, Arguments inputs, double seconds);

}  // namespace frit
