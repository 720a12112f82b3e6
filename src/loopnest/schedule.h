// The schedule primitives. One that fails may leave its nest half changed, so LoopNest gives it a copy.
#pragma once

#include "loopnest/statement.h"

namespace frit::loopnest {

using Ids = std::vector<int64_t>;

/// The loop becomes the outer one. Returns it, the inner one and any tail.
Ids split(Statement& root, int64_t loop, int64_t factor, bool withMask);
void reorder(Statement& root, const Ids& order);
/// These two leave their result in the first loop.
void flatten(Statement& root, const Ids& loops);
void fuseLoops(Statement& root, const Ids& loops);
Ids distribute(Statement& root, int64_t loop);
void setMode(Statement& root, int64_t loop, Mode mode);
/// Fails unless each loop can run in its mode. Any primitive may change that.
void checkModes(const Statement& root);

struct NewBuffer {
  SymbolRef buffer;
  Ids fill;
  Ids flush;
};

void computeInline(Nest& nest, const SymbolRef& tensor);
NewBuffer computeAt(Nest& nest, const SymbolRef& tensor, int64_t loop);
NewBuffer cacheAccesses(Statement& root, const SymbolRef& buffer, const std::string& name, int64_t statement);
NewBuffer rfactor(Statement& root, int64_t loop);

/// The deepest of the stores to `buffer`, or nothing.
Path mainStoreOf(const Statement& root, const SymbolRef& buffer);
Ids loopsOn(const Path& path);

}  // namespace frit::loopnest
