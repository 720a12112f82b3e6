// The backward sweep: passes indices from consumers to producers, and decides which stages to inline.
#pragma once

#include <optional>
#include <vector>

#include "expr/stage.h"

namespace frit {

/// By id. Nodes may point at duplicates or at replaced stages, so fusion looks every stage up here.
using StageTable = std::vector<StageRef>;

/// No kernel's instructions cost much more than this, which bounds compile time and recursion.
constexpr int kMaxKernelCost = 600;

/// A load of an input, a constant or a root, in the variables of the reading root's domain.
struct Read {
  int stage = -1;
  Indices indices;
};

/// A stage that is computed once for each element, with all that is inlined into it.
struct Root {
  std::vector<Read> reads;
  int cost = 0;
  bool hasWindow = false;
  Shape layout;                  ///< What an inlined stage of its own shape prefers, if any does.
  const char* reason = nullptr;  ///< Why it is not inlined.
};

/// By stage id; empty for a stage that is dead, inlined, an input or a constant.
using Roots = std::vector<std::optional<Root>>;

inline bool isLeaf(const Stage& stage) {
  return stage.kind == Stage::Kind::Input || stage.kind == Stage::Kind::Constant;
}

/// Whether the stage only moves elements of one other stage.
inline bool isView(const Stage& stage) {
  return stage.kind == Stage::Kind::Compute && stage.body->op == Op::Load && !stage.body->operands[0];
}

Roots chooseRoots(const StageTable& stages, const std::vector<int>& results, bool fusing, bool prologues);

}  // namespace frit
