// Which accesses of a loop nest may touch one element, and in what order. No answer misses a dependence.
#pragma once

#include "loopnest/statement.h"

namespace frit::loopnest {

struct Access {
  Path path;  ///< To its store.
  Expr element;
  bool writes = false;
  size_t order = 0;  ///< In the text. A store's reads come before its write.

  const Statement& store() const { return *path.back(); }
  bool isInside(const Statement& statement) const;
};

std::vector<Access> accessesIn(const Statement& root, const Statement& statement);

/// Compares the iteration of a loop in which one access happens with that of another access.
enum class Timing : uint8_t { Same, Earlier, Later };
using Timings = std::vector<std::pair<const Statement*, Timing>>;

/// `loop` with this timing, in one iteration of all loops round it.
Timings within(const Statement& loop, Timing timing, const Path& path);
/// Whether the two may touch one element, which one of them writes, with these timings of `a` against `b`.
bool mayConflict(const Access& a, const Access& b, const Timings& timings);
/// Whether they may conflict with `a` running first.
bool mayPrecede(const Access& a, const Access& b);
/// Whether both belong to the steps of a reduction whose terms may be taken in any order.
bool commute(const Access& a, const Access& b);
/// Two accesses that conflict across the iterations of `loop`, the earlier first.
std::optional<std::pair<Access, Access>> carriedBy(const Statement& root, const Statement& loop);
bool dependsOn(const Statement& root, const Statement& later, const Statement& earlier, bool indirectly);

/// Fails with "WHAT: the write c[i] and the read c[i] may touch the same element of c".
[[noreturn]] void refuse(const std::string& what, const Access& a, const Access& b);

/// For each dimension of `buffer`, the indices that one run of `statement` may use. With `oneIteration`,
/// those of one iteration of it.
std::vector<Span> regionOf(const SymbolRef& buffer, const std::vector<Access>& accesses,
                           const Statement& statement, bool oneIteration = false);

}  // namespace frit::loopnest
