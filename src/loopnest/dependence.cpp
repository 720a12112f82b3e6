#include "loopnest/dependence.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "loopnest/constraints.h"

namespace frit::loopnest {
namespace {

/// Null for a buffer that lasts for the whole call.
const Statement* allocationOf(const Access& access) {
  const auto found = std::ranges::find(access.path, symbolOf(access.element), &Statement::buffer);
  return found == access.path.end() ? nullptr : *found;
}

void widen(std::optional<Span>& all, const Span& more) {
  if (!all) return;
  const std::optional<int64_t> lower = difference(more.low, all->low);
  const std::optional<int64_t> higher = difference(more.high, all->high);
  if (lower && higher) {
    all = Span{*lower < 0 ? more.low : all->low, *higher > 0 ? more.high : all->high};
  } else {
    all.reset();
  }
}

}  // namespace

bool Access::isInside(const Statement& statement) const { return std::ranges::count(path, &statement) != 0; }

std::vector<Access> accessesIn(const Statement& root, const Statement& statement) {
  std::vector<Access> accesses;
  size_t order = 0;
  for (const Path& path : allPaths(root)) {
    order += 2;
    if (!path.back()->target || std::ranges::count(path, &statement) == 0) continue;
    for (const Expr& load : bufferLoadsIn(path.back()->value)) accesses.push_back({path, load, false, order});
    accesses.push_back({path, path.back()->target, true, order + 1});
  }
  return accesses;
}

Timings within(const Statement& loop, Timing timing, const Path& path) {
  Timings timings{{&loop, timing}};
  for (size_t k = 0; path[k] != &loop; ++k) {
    if (path[k]->isLoop()) timings.emplace_back(path[k], Timing::Same);
  }
  return timings;
}

bool mayConflict(const Access& a, const Access& b, const Timings& timings) {
  if (a.element->stage != b.element->stage || (!a.writes && !b.writes)) return false;
  const Statement* allocation = allocationOf(a);
  if (allocation != allocationOf(b)) return false;
  Constraints constraints;
  const auto relate = [&](const Expr& first, const Expr& second, Timing timing) {
    const Constraints::Row x = constraints.row(first, 0);
    const Constraints::Row y = constraints.row(second, 1);
    if (timing == Timing::Same) return constraints.equate(x, y);
    timing == Timing::Earlier ? constraints.order(x, y, 1) : constraints.order(y, x, 1);
  };
  for (const int side : {0, 1}) {
    const Access& access = side == 0 ? a : b;
    for (const Axis& axis : axesOn(access.path)) constraints.enter(axis, side);
    for (const Expr& guard : access.store().guards) constraints.assume(guard, side);
  }
  // Each iteration of the loops round an allocation has a buffer of its own.
  for (const auto& [loop, timing] :
       allocation != nullptr ? within(*allocation, Timing::Same, a.path) : Timings()) {
    if (loop->isLoop()) relate(read(loop->axis.variable), read(loop->axis.variable), timing);
  }
  for (const auto& [loop, timing] : timings)
    relate(read(loop->axis.variable), read(loop->axis.variable), timing);
  const Exprs first = indicesOf(a.element);
  const Exprs second = indicesOf(b.element);
  for (size_t dim = 0; dim < first.size(); ++dim) relate(first[dim], second[dim], Timing::Same);
  return constraints.mayHold();
}

bool mayPrecede(const Access& a, const Access& b) {
  Timings together;
  for (const Statement* loop : a.path) {
    if (!loop->isLoop() || !b.isInside(*loop)) continue;
    if (mayConflict(a, b, within(*loop, Timing::Earlier, a.path))) return true;
    together.emplace_back(loop, Timing::Same);
  }
  return a.order < b.order && mayConflict(a, b, together);
}

bool commute(const Access& a, const Access& b) {
  const auto accumulates = [](const Access& access) {
    return access.store().combine && access.element->stage == access.store().target->stage;
  };
  return accumulates(a) && accumulates(b);
}

std::optional<std::pair<Access, Access>> carriedBy(const Statement& root, const Statement& loop) {
  const std::vector<Access> accesses = accessesIn(root, loop);
  for (const Access& a : accesses) {
    const Timings timings = within(loop, Timing::Earlier, a.path);
    for (const Access& b : accesses) {
      if (mayConflict(a, b, timings)) return std::pair(a, b);
    }
  }
  return std::nullopt;
}

bool dependsOn(const Statement& root, const Statement& later, const Statement& earlier, bool indirectly) {
  const std::vector<Access> all = accessesIn(root, root);
  std::vector<Access> sources = accessesIn(root, earlier);
  std::set<const Statement*> reached;
  while (!sources.empty()) {
    const Access source = std::move(sources.back());
    sources.pop_back();
    for (const Access& access : all) {
      if (reached.contains(&access.store()) || !mayPrecede(source, access)) continue;
      if (access.isInside(later)) return true;
      reached.insert(&access.store());
      if (indirectly) std::ranges::copy(accessesIn(root, access.store()), std::back_inserter(sources));
    }
  }
  return false;
}

void refuse(const std::string& what, const Access& a, const Access& b) {
  const auto describe = [](const Access& access) {
    return (access.writes ? "the write " : "the read ") +
           text(read(symbolOf(access.element), indicesOf(access.element)));
  };
  fail("{}: {} and {} may touch the same element of {}", what, describe(a), describe(b),
       symbolOf(a.element)->name);
}

std::vector<Span> regionOf(const SymbolRef& buffer, const std::vector<Access>& accesses,
                           const Statement& statement, bool oneIteration) {
  std::vector<Span> region;
  for (size_t dim = 0; dim < buffer->dims.size(); ++dim) {
    std::optional<Span> all;
    for (const Access& access : accesses) {
      const Path inner(std::ranges::find(access.path, &statement) + (oneIteration ? 1 : 0),
                       access.path.end());
      const std::optional<Span> span = spanOver(indicesOf(access.element)[dim], axesOn(inner));
      if (!span || &access == &accesses.front()) {
        all = span;
      } else {
        widen(all, *span);
      }
    }
    region.push_back(all.value_or(Span{integer(0), simplify(buffer->dims[dim] - 1)}));
  }
  return region;
}

}  // namespace frit::loopnest
