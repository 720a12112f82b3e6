// A hand-scheduled loop nest on a GPU: one launch for each outermost statement.
#pragma once

#include <frit/te.h>

#include "backend/backend.h"
#include "runtime/nests/nest_arguments.h"

namespace frit {

/// `backend` is a CUDA one. If it has no GPU, the nest compiles but cannot run.
std::shared_ptr<te::CompiledNest> compileCudaNest(const loopnest::Statement& root, NestArguments arguments,
                                                  Backend& backend);

}  // namespace frit
