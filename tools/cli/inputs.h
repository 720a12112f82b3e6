// From the files and settings on the command line to a graph and its arguments.
#pragma once

#include <frit/compiler.h>

#include <vector>

#include "commands.h"
#include "graph/ir.h"

namespace frit::cli {

struct Job {
  Graph graph;  ///< With its weights bound.
  std::vector<Argument> arguments;
  int64_t inputBytes = 0;  ///< Of the tensors among the arguments and the weights.
};

/// To be planned, tensors need neither data nor to be on the device.
enum class Purpose { Run, Plan };

Job loadJob(const Request& request, Purpose purpose);

/// The position in the graph's inputs of the one that --shape names. input0 is the first that is not bound.
size_t findShapedInput(const ir::Graph& graph, const std::string& name);

}  // namespace frit::cli
