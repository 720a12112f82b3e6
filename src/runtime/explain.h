// Describes a plan's fusion groups for people.
#pragma once

#include "backend/backend.h"

namespace frit {

/// For each group: its ops, its loops, what it reads and writes, and why it ends.
std::string explainGroups(const BackendJob& job, const std::vector<std::string>& inputNames);
/// The same as a Graphviz graph.
std::string drawGroups(const BackendJob& job, const std::vector<std::string>& inputNames);

}  // namespace frit
