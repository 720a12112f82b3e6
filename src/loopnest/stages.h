// Turns the tensors of a custom op into stages, which fuse like those of any other op.
#pragma once

#include "loopnest/symbol.h"

namespace frit::loopnest {

/// A buffer that stands for a stage while `lease` lives. Its sizes are parameters, so they never reach a
/// kernel's source.
SymbolRef bufferFor(const StageRef& stage, const std::weak_ptr<const void>& lease);
/// All sizes must be known, and every buffer that it reads must have a definition or stand for a stage.
StageRef stageFor(const SymbolRef& tensor);

}  // namespace frit::loopnest
