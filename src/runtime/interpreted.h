#pragma once

#include "backend/backend.h"

namespace frit {

/// Runs a program on the interpreter, for machines without a compiler.
std::unique_ptr<Executable> makeInterpreted(Program program, std::vector<Result> results);

}  // namespace frit
