#pragma once

#include "graph/ir.h"

namespace frit::ir {

/// Reads TorchScript IR. `file` is for messages, and may be empty.
Graph parse(std::string_view text, const std::string& file);

}  // namespace frit::ir
