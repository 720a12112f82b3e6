// Describes a plan's fusion groups for people.
#pragma once

#include "backend/backend.h"

namespace frit {

/// As "add x2" and "sigmoid", in the order of first use.
std::vector<std::string> opNames(const BackendJob& job, Launch launch);
/// As "map over [4, 3]".
std::string loopText(Launch launch);
int64_t bytesMoved(const Schedule& schedule, Launch launch);

/// For each group: its ops, its loops, its method, what it reads and writes, and why it ends.
std::string explainGroups(const BackendJob& job, const std::vector<std::string>& inputNames,
                          const std::vector<Method>& methods = {});
/// The same as a Graphviz graph.
std::string drawGroups(const BackendJob& job, const std::vector<std::string>& inputNames);

}  // namespace frit
