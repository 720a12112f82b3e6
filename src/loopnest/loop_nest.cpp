// LoopNest. Each primitive works on a copy, which replaces the nest only once it has passed every check.
#include <algorithm>

#include "base/error.h"
#include "loopnest/dependence.h"
#include "loopnest/handles.h"
#include "loopnest/schedule.h"

namespace frit::te {
namespace {

using namespace loopnest;

void changeNest(std::shared_ptr<const void>& impl, const char* primitive,
                const std::function<void(Nest&)>& change) {
  auto nest = std::make_shared<Nest>(*static_cast<const Nest*>(impl.get()));
  withContext(primitive, [&] {
    change(*nest);
    checkModes(nest->root);
  });
  impl = std::move(nest);
}

Ids idsOf(const std::vector<ForHandle>& loops) {
  Ids ids;
  for (const ForHandle loop : loops) ids.push_back(Handles::open(loop));
  return ids;
}

std::vector<ForHandle> loopHandles(const Ids& ids) {
  std::vector<ForHandle> loops(ids.size());
  std::ranges::transform(ids, loops.begin(), Handles::loop);
  return loops;
}

LoopNest::Split splitHandles(const Ids& ids) {
  const std::vector<ForHandle> loops = loopHandles(ids);
  return {loops[0], loops[1], loops.size() > 2 ? std::optional(loops[2]) : std::nullopt};
}

LoopNest::Temporary addBuffer(std::shared_ptr<const void>& impl, const char* primitive,
                              const std::function<NewBuffer(Nest&)>& change) {
  NewBuffer added;
  changeNest(impl, primitive, [&](Nest& nest) { added = change(nest); });
  return {Handles::buffer(added.buffer), loopHandles(added.fill), loopHandles(added.flush)};
}

void markLoop(std::shared_ptr<const void>& impl, const char* primitive, ForHandle loop, Mode mode,
              int axis = 0) {
  changeNest(impl, primitive, [&](Nest& nest) {
    if (axis < 0 || axis > 2) fail("the axis must be 0, 1 or 2, not {}", axis);
    setMode(nest.root, Handles::open(loop), static_cast<Mode>(static_cast<int>(mode) + axis));
  });
}

const Statement& rootOf(const LoopNest& nest) { return Handles::open(nest).root; }

const Statement& statementOf(const LoopNest& nest, StmtHandle handle) {
  return *pathTo(rootOf(nest), Handles::open(handle)).back();
}

Path storePath(const LoopNest& nest, const BufHandle& buffer) {
  Path path = mainStoreOf(rootOf(nest), Handles::open(buffer));
  if (path.empty()) fail("the nest does not store {}", buffer.name());
  return path;
}

std::vector<Region> regionsOf(const LoopNest& nest, StmtHandle handle, bool written) {
  const Statement& statement = statementOf(nest, handle);
  std::vector<Access> rest = accessesIn(rootOf(nest), statement);
  std::erase_if(rest, [&](const Access& access) { return access.writes != written; });
  std::vector<Region> regions;
  while (!rest.empty()) {
    const SymbolRef buffer = symbolOf(rest[0].element);
    const auto isOwn = [&](const Access& access) { return access.element->stage == buffer; };
    std::vector<Access> own;
    std::ranges::copy_if(rest, std::back_inserter(own), isOwn);
    std::erase_if(rest, isOwn);
    Region& region = regions.emplace_back(Region{Handles::buffer(buffer)});
    for (const auto& [low, high] : regionOf(buffer, own, statement)) {
      region.start.push_back(Handles::wrap(low));
      region.stop.push_back(Handles::wrap(simplify(high + 1)));
    }
  }
  return regions;
}

}  // namespace

LoopNest::LoopNest(const std::vector<Tensor>& outputs) {
  std::vector<SymbolRef> symbols;
  symbols.reserve(outputs.size());
  for (const Tensor& output : outputs) symbols.push_back(Handles::open(output));
  impl_ = std::make_shared<const Nest>(makeNest(symbols));
}

std::string LoopNest::str() const { return text(rootOf(*this)); }

StmtHandle LoopNest::getLoopBodyFor(const BufHandle& buffer) const {
  return Handles::loop(storePath(*this, buffer).back()->id);
}

std::vector<ForHandle> LoopNest::getLoopStmtsFor(const BufHandle& buffer) const {
  return loopHandles(loopsOn(storePath(*this, buffer)));
}

std::vector<ForHandle> LoopNest::getAllLoops() const {
  Path all;
  for (const Path& path : allPaths(rootOf(*this))) all.push_back(path.back());
  return loopHandles(loopsOn(all));
}

LoopNest::Split LoopNest::splitWithTail(ForHandle loop, int64_t factor) {
  Ids ids;
  changeNest(impl_, "splitWithTail",
             [&](Nest& nest) { ids = split(nest.root, Handles::open(loop), factor, false); });
  return splitHandles(ids);
}

LoopNest::Split LoopNest::splitWithMask(ForHandle loop, int64_t factor) {
  Ids ids;
  changeNest(impl_, "splitWithMask",
             [&](Nest& nest) { ids = split(nest.root, Handles::open(loop), factor, true); });
  return splitHandles(ids);
}

std::array<ForHandle, 4> LoopNest::tile(ForHandle x, ForHandle y, int64_t xFactor, int64_t yFactor) {
  std::vector<ForHandle> loops;
  changeNest(impl_, "tile", [&](Nest& nest) {
    const Ids across = split(nest.root, Handles::open(y), yFactor, false);
    const Ids down = split(nest.root, Handles::open(x), xFactor, false);
    const Ids order{down[0], across[0], down[1], across[1]};
    loopnest::reorder(nest.root, order);
    loops = loopHandles(order);
  });
  return {loops[0], loops[1], loops[2], loops[3]};
}

void LoopNest::reorder(const std::vector<ForHandle>& loops) {
  changeNest(impl_, "reorder", [&](Nest& nest) { loopnest::reorder(nest.root, idsOf(loops)); });
}

ForHandle LoopNest::flatten(const std::vector<ForHandle>& loops) {
  changeNest(impl_, "flatten", [&](Nest& nest) { loopnest::flatten(nest.root, idsOf(loops)); });
  return loops[0];
}

ForHandle LoopNest::fuseLoops(const std::vector<ForHandle>& loops) {
  changeNest(impl_, "fuseLoops", [&](Nest& nest) { loopnest::fuseLoops(nest.root, idsOf(loops)); });
  return loops[0];
}

std::vector<ForHandle> LoopNest::distributeLoop(ForHandle loop) {
  Ids ids;
  changeNest(impl_, "distributeLoop", [&](Nest& nest) { ids = distribute(nest.root, Handles::open(loop)); });
  return loopHandles(ids);
}

void LoopNest::unroll(ForHandle loop) { markLoop(impl_, "unroll", loop, Mode::Unrolled); }
void LoopNest::vectorize(ForHandle loop) { markLoop(impl_, "vectorize", loop, Mode::Vector); }
void LoopNest::parallelize(ForHandle loop) { markLoop(impl_, "parallelize", loop, Mode::Parallel); }

void LoopNest::bindToGpuBlocks(ForHandle loop, int axis) {
  markLoop(impl_, "bindToGpuBlocks", loop, Mode::BlockX, axis);
}

void LoopNest::bindToGpuThreads(ForHandle loop, int axis) {
  markLoop(impl_, "bindToGpuThreads", loop, Mode::ThreadX, axis);
}

void LoopNest::computeInline(const Tensor& tensor) {
  changeNest(impl_, "computeInline",
             [&](Nest& nest) { loopnest::computeInline(nest, Handles::open(tensor)); });
}

LoopNest::Temporary LoopNest::computeAt(const Tensor& tensor, ForHandle loop) {
  return addBuffer(impl_, "computeAt", [&](Nest& nest) {
    return loopnest::computeAt(nest, Handles::open(tensor), Handles::open(loop));
  });
}

LoopNest::Temporary LoopNest::cacheAccesses(const BufHandle& buffer, const std::string& name,
                                            StmtHandle statement) {
  return addBuffer(impl_, "cacheAccesses", [&](Nest& nest) {
    return loopnest::cacheAccesses(nest.root, Handles::open(buffer), name, Handles::open(statement));
  });
}

LoopNest::Temporary LoopNest::rfactor(ForHandle loop) {
  return addBuffer(impl_, "rfactor",
                   [&](Nest& nest) { return loopnest::rfactor(nest.root, Handles::open(loop)); });
}

std::vector<Region> LoopNest::reads(StmtHandle statement) const { return regionsOf(*this, statement, false); }
std::vector<Region> LoopNest::writes(StmtHandle statement) const { return regionsOf(*this, statement, true); }

bool LoopNest::dependsDirectly(StmtHandle later, StmtHandle earlier) const {
  return dependsOn(rootOf(*this), statementOf(*this, later), statementOf(*this, earlier), false);
}

bool LoopNest::dependsIndirectly(StmtHandle later, StmtHandle earlier) const {
  return dependsOn(rootOf(*this), statementOf(*this, later), statementOf(*this, earlier), true);
}

bool LoopNest::hasLoopCarriedDependence(ForHandle loop) const {
  return carriedBy(rootOf(*this), statementOf(*this, loop)).has_value();
}

}  // namespace frit::te
