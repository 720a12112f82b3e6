#include "loopnest/statement.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"

namespace frit::loopnest {
namespace {

void collectPaths(Path& path, std::vector<Path>& paths) {
  paths.push_back(path);
  for (const Statement& child : path.back()->body) {
    path.push_back(&child);
    collectPaths(path, paths);
    path.pop_back();
  }
}

Expr tidyIndices(const Expr& node) {
  if (node->indices.empty()) return node;
  Exprs indices = indicesOf(node);
  std::ranges::transform(indices, indices.begin(), simplify);
  return read(symbolOf(node), indices, node->operands[0]);
}

void collectTensors(const SymbolRef& tensor, std::vector<SymbolRef>& order) {
  if (!tensor->definition || std::ranges::count(order, tensor) != 0) return;
  const Definition& definition = *tensor->definition;
  for (const Expr& node : nodesIn({definition.term, definition.initial, definition.step})) {
    if (node->stage) collectTensors(symbolOf(node), order);
  }
  order.push_back(tensor);
}

}  // namespace

const char* modeName(Mode mode) {
  constexpr std::array kNames{"serial",     "unrolled",   "vectorized",  "parallel",    "blockIdx.x",
                              "blockIdx.y", "blockIdx.z", "threadIdx.x", "threadIdx.y", "threadIdx.z"};
  return kNames.at(static_cast<size_t>(mode));
}

int64_t newStatementId() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

Statement makeLoop(const Axis& axis, std::vector<Statement> body, Mode mode) {
  return {.kind = Statement::Kind::Loop, .body = std::move(body), .axis = axis, .mode = mode};
}

Statement makeStore(const Expr& target, const Expr& value, Exprs guards) {
  return {.kind = Statement::Kind::Store, .target = target, .value = value, .guards = std::move(guards)};
}

std::vector<Statement> nestIn(const std::vector<Axis>& axes, std::vector<Statement> body) {
  for (size_t k = axes.size(); k-- > 0;) body = {makeLoop(axes[k], std::move(body))};
  return body;
}

Statement clone(Statement statement) {
  statement.id = newStatementId();
  for (Statement& child : statement.body) child = clone(std::move(child));
  return statement;
}

std::vector<Path> allPaths(const Statement& root) {
  std::vector<Path> paths;
  Path path{&root};
  collectPaths(path, paths);
  return paths;
}

Path pathTo(const Statement& root, int64_t id) {
  for (const Path& path : allPaths(root)) {
    if (path.back()->id == id) return path;
  }
  fail("the statement is not in this nest, or an earlier step has removed it");
}

std::vector<Axis> axesOn(const Path& path) {
  std::vector<Axis> axes;
  for (const Statement* statement : path) {
    if (statement->isLoop()) axes.push_back(statement->axis);
  }
  return axes;
}

Statement& find(Statement& root, int64_t id) { return const_cast<Statement&>(*pathTo(root, id).back()); }

void replace(Statement& root, int64_t id, std::vector<Statement> replacement) {
  const Path path = pathTo(root, id);
  std::vector<Statement>& siblings = find(root, path[path.size() - 2]->id).body;
  const auto place = siblings.erase(std::ranges::find(siblings, id, &Statement::id));
  siblings.insert(place, std::move_iterator(replacement.begin()), std::move_iterator(replacement.end()));
}

void forEachStore(Statement& root, const std::function<void(Statement&)>& visit) {
  if (root.target) visit(root);
  for (Statement& child : root.body) forEachStore(child, visit);
}

void rewriteStores(Statement& root, const std::function<Expr(const Expr&)>& change) {
  forEachStore(root, [&](Statement& store) {
    store.target = rewrite(rewrite(store.target, change), tidyIndices);
    store.value = rewrite(rewrite(store.value, change), tidyIndices);
    for (Expr& guard : store.guards) guard = rewrite(guard, change);
  });
}

void substituteInStores(Statement& root, const Bindings& bindings) {
  rewriteStores(root, [&](const Expr& node) {
    return node->stage && node->indices.empty() && !node->operands[0] ? substitute(node, bindings) : node;
  });
}

std::vector<Statement> produce(const Symbol& tensor, const SymbolRef& into, const Exprs& start) {
  const Definition& definition = tensor.definition.value();
  std::vector<Axis> kept;
  std::vector<Axis> reduced;
  Exprs position;
  Bindings bindings;
  for (const auto& [variable, extent] : definition.axes) {
    const size_t dim = bindings.size();
    const SymbolRef own =
        makeAxis(into.get() == &tensor ? variable->name : tensor.name + "_" + variable->name);
    if (dim < start.size()) {
      kept.push_back({own, into->dims[dim]});
      position.push_back(read(own));
    } else {
      reduced.push_back({own, extent});
    }
    bindings.emplace_back(variable, dim < start.size() ? simplify(start[dim] + read(own)) : read(own));
  }
  const Expr target = read(into, position);
  if (!definition.step) return nestIn(kept, {makeStore(target, substitute(definition.term, bindings))});
  bindings.emplace_back(definition.total, target);
  Statement step = makeStore(target, substitute(definition.step, bindings));
  step.combine = definition.combine;
  return nestIn(kept,
                {makeStore(target, substitute(definition.initial, bindings)), nestIn(reduced, {step})[0]});
}

std::vector<SymbolRef> tensorsFor(const std::vector<SymbolRef>& outputs) {
  std::vector<SymbolRef> order;
  for (const SymbolRef& output : outputs) collectTensors(output, order);
  return order;
}

Nest makeNest(const std::vector<SymbolRef>& outputs) {
  Nest nest{.outputs = outputs, .tensors = tensorsFor(outputs)};
  for (const SymbolRef& tensor : nest.tensors) {
    if (std::ranges::count(outputs, tensor) > 1) fail("{} is listed twice as an output", tensor->name);
    for (Statement& statement : produce(*tensor, tensor, Exprs(tensor->dims.size(), integer(0))))
      nest.root.body.push_back(std::move(statement));
  }
  return nest;
}

std::string text(const Statement& statement, int depth) {
  std::string line(2 * static_cast<size_t>(depth), ' ');
  if (statement.isLoop()) {
    line += fmt::format("for {} in 0..{}", statement.axis.variable->name, text(statement.axis.extent));
    line += statement.mode == Mode::Serial ? ":\n" : fmt::format(" ({}):\n", modeName(statement.mode));
  } else if (statement.buffer) {
    line += fmt::format("allocate {} {}:\n", name(statement.buffer->dtype),
                        text(read(statement.buffer, statement.buffer->dims)));
  } else if (statement.target) {
    for (const Expr& guard : statement.guards) line += fmt::format("if {}: ", text(guard));
    line += fmt::format("{} = {}\n", text(statement.target), text(statement.value));
  }
  for (const Statement& child : statement.body)
    line += text(child, statement.kind == Statement::Kind::Root ? depth : depth + 1);
  return line;
}

}  // namespace frit::loopnest
