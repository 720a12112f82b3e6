// The primitives that change loops.
#include <algorithm>

#include "base/error.h"
#include "loopnest/dependence.h"
#include "loopnest/schedule.h"

namespace frit::loopnest {
namespace {

/// A statement is printed at most this often, since compile time grows faster than the source.
constexpr int64_t kMaxUnrolledCopies = 256;

const std::string& nameOf(const Statement& loop) { return loop.axis.variable->name; }

Statement& serialLoop(Statement& root, int64_t id) {
  Statement& loop = find(root, id);
  if (loop.mode != Mode::Serial) fail("loop {} is already {}", nameOf(loop), modeName(loop.mode));
  return loop;
}

/// Whether the body runs as a whole or is cut before statement `cut`, the result must be the same.
void requireCuttable(const Statement& root, const Statement& loop, size_t cut, const std::string& what) {
  const std::vector<Access> accesses = accessesIn(root, loop);
  const auto isAfter = [&](const Access& access) {
    return *(std::ranges::find(access.path, &loop) + 1) >= &loop.body[cut];
  };
  for (const Access& a : accesses) {
    for (const Access& b : accesses) {
      if (isAfter(a) && !isAfter(b) && !commute(a, b) &&
          mayConflict(a, b, within(loop, Timing::Earlier, a.path)))
        refuse(what, a, b);
    }
  }
}

/// Moves the statements of a loop from `cut` on into a second loop. The part with `keeper` keeps the id.
int64_t cutLoop(Statement& root, int64_t id, size_t cut, size_t keeper) {
  Statement& loop = find(root, id);
  requireCuttable(root, loop, cut, "cannot distribute loop " + nameOf(loop));
  const auto middle = loop.body.begin() + static_cast<ptrdiff_t>(cut);
  Statement first = makeLoop(loop.axis, {loop.body.begin(), middle}, loop.mode);
  Statement second = makeLoop(loop.axis, {middle, loop.body.end()}, loop.mode);
  (keeper < cut ? first : second).id = id;
  const int64_t other = (keeper < cut ? second : first).id;
  replace(root, id, {first, second});
  return other;
}

/// The loops from the outermost of `ids` to the innermost, which have become a perfect nest.
Ids makePerfect(Statement& root, const Ids& ids) {
  Path chain;
  for (const int64_t id : ids) {
    if (std::ranges::count(ids, id) > 1) fail("loop {} is listed twice", nameOf(find(root, id)));
    chain = std::ranges::max(chain, pathTo(root, id), {}, &Path::size);
  }
  const auto isListed = [&](const Statement* statement) {
    return std::ranges::count(ids, statement->id) != 0;
  };
  if (ids.empty() || std::ranges::count_if(chain, isListed) != std::ssize(ids))
    fail("expected loops that are nested in one another");
  chain.erase(chain.begin(), std::ranges::find_if(chain, isListed));
  for (const Statement* statement : chain) {
    if (statement->buffer) fail("{} is allocated between the loops", statement->buffer->name);
  }
  Ids loops = loopsOn(chain);
  for (size_t k = loops.size() - 1; k-- > 0;) {
    const std::vector<Statement>& body = find(root, loops[k]).body;
    const auto next =
        static_cast<size_t>(std::ranges::find(body, loops[k + 1], &Statement::id) - body.begin());
    if (next + 1 < body.size()) cutLoop(root, loops[k], next + 1, next);
    if (next > 0) cutLoop(root, loops[k], next, next);
  }
  return loops;
}

/// Two iterations change places if the first loop in which they differ says otherwise in the new order.
void requireReorderable(const Statement& root, const Path& before, const Path& after) {
  const std::vector<Access> accesses = accessesIn(root, *before.back());
  for (const Statement* was : before) {
    for (size_t now = 0; after[now] != was; ++now) {
      if (std::ranges::find(before, after[now]) < std::ranges::find(before, was)) continue;
      Timings timings = within(*was, Timing::Earlier, accesses.front().path);
      for (size_t k = 0; k <= now; ++k)
        timings.emplace_back(after[k], k == now ? Timing::Later : Timing::Same);
      for (const Access& a : accesses) {
        for (const Access& b : accesses) {
          if (!commute(a, b) && mayConflict(a, b, timings))
            refuse(fmt::format("cannot move loop {} outside {}", nameOf(*after[now]), nameOf(*was)), a, b);
        }
      }
    }
  }
}

void checkNesting(const Path& path) {
  const Statement& last = *path.back();
  int64_t copies = 1;
  for (const Statement* outer : path) {
    if (outer->mode == Mode::Unrolled) {
      copies *= std::clamp<int64_t>(outer->axis.extent->value.integer(), 1, kMaxUnrolledCopies + 1);
      if (copies > kMaxUnrolledCopies)
        fail("unrolling loop {} makes more than {} copies: split it first", nameOf(*outer),
             kMaxUnrolledCopies);
    }
    if (outer == &last || outer->mode < Mode::Vector) continue;
    if (outer->mode == Mode::Vector && last.buffer)
      fail("{} cannot be allocated inside the vectorized loop {}", last.buffer->name, nameOf(*outer));
    if (outer->mode == last.mode || (outer->mode == Mode::Vector && last.mode > Mode::Vector)) {
      fail("loop {} ({}) cannot be inside loop {} ({})", nameOf(last), modeName(last.mode), nameOf(*outer),
           modeName(outer->mode));
    }
  }
}

}  // namespace

Ids loopsOn(const Path& path) {
  Ids ids;
  for (const Statement* statement : path) {
    if (statement->isLoop()) ids.push_back(statement->id);
  }
  return ids;
}

Ids split(Statement& root, int64_t id, int64_t factor, bool withMask) {
  if (factor < 1 || factor > kMaxElements) fail("cannot split by a factor of {}", factor);
  Statement loop = serialLoop(root, id);
  const auto [variable, extent] = loop.axis;
  const Axis outer{makeAxis(variable->name + "_outer"),
                   simplify(withMask ? extent + (factor - 1) : extent) / factor};
  const Axis inner{makeAxis(variable->name + "_inner"), integer(factor)};
  const Expr rest = apply(Op::Rem, extent, factor);
  const bool isExact = knownInteger(rest) == 0;

  Statement tail = clone(loop);
  tail.axis = {makeAxis(variable->name + "_tail"), rest};
  substituteInStores(tail, {{variable, outer.extent * factor + read(tail.axis.variable)}});
  if (withMask && !isExact) {
    const Expr inside = read(variable) < extent;
    forEachStore(loop, [&](Statement& store) { store.guards.push_back(inside); });
  }
  substituteInStores(loop, {{variable, read(outer.variable) * factor + read(inner.variable)}});
  loop.axis = outer;
  loop.body = nestIn({inner}, std::move(loop.body));

  const bool hasTail = !withMask && !isExact;
  replace(root, id, hasTail ? std::vector{loop, tail} : std::vector{loop});
  return hasTail ? Ids{id, loop.body[0].id, tail.id} : Ids{id, loop.body[0].id};
}

void reorder(Statement& root, const Ids& order) {
  Path before;
  Path after;
  auto next = order.begin();
  for (const int64_t id : makePerfect(root, order)) {
    before.push_back(&find(root, id));
    after.push_back(&find(root, std::ranges::count(order, id) != 0 ? *next++ : id));
  }
  requireReorderable(root, before, after);
  std::vector<Statement> body = before.back()->body;
  for (size_t k = after.size(); k-- > 0;) {
    body = {makeLoop(after[k]->axis, std::move(body), after[k]->mode)};
    body[0].id = after[k]->id;
  }
  replace(root, before.front()->id, std::move(body));
}

void flatten(Statement& root, const Ids& loops) {
  if (makePerfect(root, loops) != loops) fail("expected each loop to be directly inside the one before it");
  // Two negative extents, of loops that never run, must not make a positive one.
  const auto count = [](const Expr& extent) { return isNonNegative(extent) ? extent : maximum(extent, 0); };
  Statement& outer = serialLoop(root, loops[0]);
  for (size_t k = 1; k < loops.size(); ++k) {
    const Statement inner = serialLoop(root, loops[k]);
    const SymbolRef flat = makeAxis(nameOf(outer) + "_" + nameOf(inner));
    const Expr width = count(inner.axis.extent);
    outer.body = inner.body;
    substituteInStores(outer, {{outer.axis.variable, read(flat) / width},
                               {inner.axis.variable, apply(Op::Rem, read(flat), width)}});
    outer.axis = {flat, count(outer.axis.extent) * width};
  }
}

void fuseLoops(Statement& root, const Ids& loops) {
  if (loops.empty()) fail("expected at least one loop");
  for (size_t k = 1; k < loops.size(); ++k) {
    Statement& first = find(root, loops[0]);
    Statement& second = find(root, loops[k]);
    const std::string what = fmt::format("cannot fuse loops {} and {}", nameOf(first), nameOf(second));
    if (&second != &first + 1) fail("{}: the second does not directly follow the first", what);
    if (first.mode != second.mode)
      fail("{}: they are {} and {}", what, modeName(first.mode), modeName(second.mode));
    if (difference(first.axis.extent, second.axis.extent) != 0)
      fail("{}: their extents are {} and {}", what, text(first.axis.extent), text(second.axis.extent));
    // Either variable may also belong to a loop inside the other loop.
    const SymbolRef shared = makeAxis(nameOf(first));
    for (Statement* loop : {&first, &second})
      substituteInStores(*loop, {{loop->axis.variable, read(shared)}});
    first.axis.variable = shared;
    const size_t cut = first.body.size();
    first.body.insert(first.body.end(), second.body.begin(), second.body.end());
    replace(root, loops[k], {});
    requireCuttable(root, first, cut, what);
  }
}

Ids distribute(Statement& root, int64_t loop) {
  Ids loops{loop};
  while (find(root, loops.back()).body.size() > 1) {
    loops.push_back(cutLoop(root, loops.back(), 1, 0));
  }
  return loops;
}

void setMode(Statement& root, int64_t id, Mode mode) {
  Statement& loop = serialLoop(root, id);
  if (mode == Mode::Unrolled && !knownInteger(loop.axis.extent))
    fail("the extent {} of loop {} is not a constant: split it first", text(loop.axis.extent), nameOf(loop));
  loop.mode = mode;
}

void checkModes(const Statement& root) {
  for (const Path& path : allPaths(root)) {
    checkNesting(path);
    const Statement& loop = *path.back();
    if (loop.mode < Mode::Vector) continue;
    if (const auto race = carriedBy(root, loop))
      refuse(fmt::format("the iterations of loop {} ({}) would race", nameOf(loop), modeName(loop.mode)),
             race->first, race->second);
  }
}

}  // namespace frit::loopnest
