// The primitives that add and remove buffers.
#include <algorithm>
#include <set>

#include "base/error.h"
#include "loopnest/constraints.h"
#include "loopnest/dependence.h"
#include "loopnest/schedule.h"

namespace frit::loopnest {
namespace {

/// The formula of a load's tensor at its indices. The load's guard passes to the loads and checks in it.
Expr inlined(const Expr& load) {
  const SymbolRef tensor = symbolOf(load);
  const Definition& definition = tensor->definition.value();
  if (definition.step) fail("{} is a reduction, which cannot be inlined", tensor->name);
  const Expr& guard = load->operands[0];
  Bindings bindings;
  for (const Expr& index : indicesOf(load))
    bindings.emplace_back(definition.axes[bindings.size()].variable, index);
  if (!guard) return substitute(definition.term, bindings);
  const Expr value = rewrite(definition.term, [&](const Expr& node) {
    if (node->op == Op::Check) return check(node->operands[0], node->operands[1] | ~guard, node->message);
    return node->indices.empty() ? node
                                 : read(symbolOf(node), indicesOf(node), both(node->operands[0], guard));
  });
  return select(guard, substitute(value, bindings), 0);
}

void removeStores(Statement& statement, const std::set<SymbolRef>& live) {
  for (Statement& child : statement.body) removeStores(child, live);
  std::erase_if(statement.body, [&](const Statement& child) {
    return child.target ? !live.contains(symbolOf(child.target)) : child.body.empty();
  });
}

void removeDeadStores(Nest& nest) {
  std::set<SymbolRef> live(nest.outputs.begin(), nest.outputs.end());
  const std::vector<Access> accesses = accessesIn(nest.root, nest.root);
  for (size_t known = 0; known != live.size();) {
    known = live.size();
    for (const Access& access : accesses) {
      if (live.contains(symbolOf(access.store().target))) live.insert(symbolOf(access.element));
    }
  }
  removeStores(nest.root, live);
}

/// Stores that have taken on a formula inline what the nest no longer stores, and must find the rest final.
void settle(Nest& nest, const Ids& stores, const SymbolRef& removed) {
  for (size_t k = nest.tensors.size(); k-- > 0;) {
    const SymbolRef& tensor = nest.tensors[k];
    if (tensor != removed && !mainStoreOf(nest.root, tensor).empty()) continue;
    for (const int64_t id : stores) {
      rewriteStores(find(nest.root, id),
                    [&](const Expr& node) { return node->stage == tensor ? inlined(node) : node; });
    }
  }
  removeDeadStores(nest);
  const std::vector<Access> accesses = accessesIn(nest.root, nest.root);
  for (const Access& load : accesses) {
    if (std::ranges::count(stores, load.store().id) == 0 ||
        load.element->stage == load.store().target->stage || !symbolOf(load.element)->definition) {
      continue;
    }
    for (const Access& write : accesses) {
      if (mayPrecede(load, write)) refuse("a tensor would be read before it is complete", load, write);
    }
  }
}

std::vector<Access> accessesTo(const SymbolRef& buffer, const Statement& root, const Statement& statement) {
  std::vector<Access> accesses = accessesIn(root, statement);
  std::erase_if(accesses, [&](const Access& access) { return access.element->stage != buffer; });
  if (accesses.empty()) fail("the statement does not use {}", buffer->name);
  if (std::ranges::count(pathTo(root, statement.id), buffer, &Statement::buffer) !=
      std::ranges::count(accesses[0].path, buffer, &Statement::buffer)) {
    fail("{} exists only inside the statement", buffer->name);
  }
  return accesses;
}

/// A dense buffer that stands in for a box of another.
struct Window {
  Window(const SymbolRef& source, const std::vector<Span>& region, const std::string& name) : source(source) {
    Exprs dims;
    for (const auto& [low, high] : region) {
      start.push_back(low);
      dims.push_back(simplify(high - low + 1));
    }
    buffer = makeSymbol(Symbol::Role::Buffer, name, storageType(source->dtype), dims);
  }

  void redirect(Statement& statement) const {
    rewriteStores(statement, [&](const Expr& node) {
      if (node->stage != source) return node;
      Exprs indices = indicesOf(node);
      for (size_t dim = 0; dim < indices.size(); ++dim) indices[dim] = indices[dim] - start[dim];
      return read(buffer, indices, node->operands[0]);
    });
  }

  /// The element of the source for which an element of the window stands.
  Expr original(const Expr& element) const {
    Exprs indices = indicesOf(element);
    for (size_t dim = 0; dim < indices.size(); ++dim) indices[dim] = simplify(start[dim] + indices[dim]);
    return read(source, indices);
  }

  /// The loops that copy the box in, or back out.
  Statement copy(bool inwards, const std::vector<Axis>& context) const {
    std::vector<Axis> axes;
    Exprs position;
    for (const Expr& dim : buffer->dims) {
      axes.push_back({makeAxis(fmt::format("{}_{}", buffer->name, axes.size())), dim});
      position.push_back(read(axes.back().variable));
    }
    const Expr near = read(buffer, position);
    const Expr far = original(near);
    const Exprs guards = boundsOf(far, context, axes);
    return nestIn(axes, {inwards ? makeStore(near, far, guards) : makeStore(far, near, guards)})[0];
  }

  /// A box may reach past the edge of its source, where the accesses to it were masked.
  static Exprs boundsOf(const Expr& element, const std::vector<Axis>& context,
                        const std::vector<Axis>& axes) {
    Constraints known;
    for (const Axis& axis : context) known.enter(axis, 0);
    for (const Axis& axis : axes) known.enter(axis, 0);
    return unprovedBounds(known, *symbolOf(element), indicesOf(element));
  }

  SymbolRef source;
  SymbolRef buffer;
  Exprs start;
};

Statement makeAllocation(const SymbolRef& buffer, std::vector<Statement> body) {
  return {.kind = Statement::Kind::Allocate, .body = std::move(body), .buffer = buffer};
}

Ids loopsIn(const Statement& statement) { return loopsOn(allPaths(statement).back()); }

std::vector<Axis> axesOutside(const Statement& root, int64_t id) {
  const Path path = pathTo(root, id);
  return axesOn({path.begin(), path.end() - 1});
}

}  // namespace

Path mainStoreOf(const Statement& root, const SymbolRef& buffer) {
  Path deepest;
  for (const Path& path : allPaths(root)) {
    if (!path.back()->target || path.back()->target->stage != buffer) continue;
    if (deepest.empty() || loopsOn(path).size() > loopsOn(deepest).size()) deepest = path;
  }
  return deepest;
}

void computeInline(Nest& nest, const SymbolRef& tensor) {
  if (std::ranges::count(nest.outputs, tensor) != 0)
    fail("{} is an output, which must be stored", tensor->name);
  if (tensor->definition.value().step) fail("{} is a reduction, which cannot be inlined", tensor->name);
  Ids readers;
  for (const Access& access : accessesTo(tensor, nest.root, nest.root)) {
    if (!access.writes) readers.push_back(access.store().id);
  }
  settle(nest, readers, tensor);
}

NewBuffer computeAt(Nest& nest, const SymbolRef& tensor, int64_t id) {
  Statement& loop = find(nest.root, id);
  const std::vector<Access> accesses = accessesTo(tensor, nest.root, loop);
  if (std::ranges::any_of(accesses, &Access::writes))
    fail("{} is computed inside that loop already", tensor->name);
  // The loop may be one that copies a reduction's partial results.
  for (const Access& write : accessesTo(tensor, nest.root, nest.root)) {
    for (const Access& load : accesses) {
      if (mayPrecede(load, write)) refuse("the loop reads the tensor before it is complete", load, write);
    }
  }
  const Window window(tensor, regionOf(tensor, accesses, loop, true), tensor->name + "_part");
  window.redirect(loop);

  Statement producer = makeAllocation(window.buffer, produce(*tensor, window.buffer, window.start));
  const std::vector<Axis> context = axesOn(pathTo(nest.root, id));
  Ids stores;
  for (const Path& path : allPaths(producer)) {
    if (!path.back()->target) continue;
    stores.push_back(path.back()->id);
    find(producer, stores.back()).guards =
        Window::boundsOf(window.original(path.back()->target), context, axesOn(path));
  }
  NewBuffer result{window.buffer, loopsIn(producer)};
  producer.body.insert(producer.body.end(), loop.body.begin(), loop.body.end());
  loop.body = {std::move(producer)};
  settle(nest, stores, nullptr);
  return result;
}

NewBuffer cacheAccesses(Statement& root, const SymbolRef& buffer, const std::string& name, int64_t id) {
  Statement& statement = find(root, id);
  const std::vector<Access> accesses = accessesTo(buffer, root, statement);
  const Window window(buffer, regionOf(buffer, accesses, statement), name);
  const std::vector<Axis> context = axesOutside(root, id);
  window.redirect(statement);
  std::vector<Statement> body{window.copy(true, context), statement};
  NewBuffer result{window.buffer, loopsIn(body.front())};
  if (std::ranges::any_of(accesses, &Access::writes)) {
    body.push_back(window.copy(false, context));
    result.flush = loopsIn(body.back());
  }
  replace(root, id, {makeAllocation(window.buffer, std::move(body))});
  return result;
}

NewBuffer rfactor(Statement& root, int64_t id) {
  const Axis axis = find(root, id).axis;
  const Statement store = *allPaths(find(root, id)).back().back();
  if (!store.combine) fail("loop {} is not in a Sum, Dot, Maximum or Minimum", axis.variable->name);
  // The partial results last through all the reduced loops round the store.
  const Path path = pathTo(root, store.id);
  auto top = path.end() - 1;
  while (top[-1]->isLoop() && top[-1]->body.size() == 1 && !uses(store.target, top[-1]->axis.variable)) --top;
  if (std::ranges::count(top, path.end(), id, &Statement::id) == 0)
    fail("loop {} and all loops in it must be reduced axes, round one store", axis.variable->name);

  const DType dtype = store.target.dtype();
  const SymbolRef target = symbolOf(store.target);
  const SymbolRef partial = makeSymbol(Symbol::Role::Buffer, target->name + "_partial", dtype, {axis.extent});
  const Expr element = read(partial, {read(axis.variable)});
  Statement steps = **top;
  rewriteStores(steps, [&](const Expr& node) { return node->stage == target ? element : node; });

  Statement last = makeStore(store.target, apply(*store.combine, store.target, element),
                             Window::boundsOf(store.target, axesOutside(root, steps.id), {}));
  last.combine = store.combine;
  const Statement fill =
      makeLoop(axis, {makeStore(element, constant(dtype, identity(*store.combine, dtype)))});
  const Statement flush = makeLoop(axis, {last});
  replace(root, steps.id, {makeAllocation(partial, {fill, steps, flush})});
  return {partial, {fill.id}, {flush.id}};
}

}  // namespace frit::loopnest
