// The statements of a loop nest. Every loop starts at 0, and no extent depends on another loop.
#pragma once

#include "loopnest/linear.h"

namespace frit::loopnest {

enum class Mode : uint8_t {
  Serial,
  Unrolled,
  Vector,
  Parallel,
  BlockX,
  BlockY,
  BlockZ,
  ThreadX,
  ThreadY,
  ThreadZ
};

/// As "vectorized" or "blockIdx.x".
const char* modeName(Mode mode);
int64_t newStatementId();

struct Statement {
  enum class Kind : uint8_t {
    Root,
    Loop,      ///< Runs `body` for each value of `axis`.
    Allocate,  ///< Runs `body` with a new `buffer`.
    Store,     ///< Sets `target` to `value` if all `guards` hold.
  };

  Kind kind = Kind::Root;
  int64_t id = newStatementId();  ///< What handles hold. No two statements of a nest share one.
  std::vector<Statement> body;
  Axis axis;
  Mode mode = Mode::Serial;
  SymbolRef buffer;
  Expr target;  ///< The load of the element.
  Expr value;
  Exprs guards;               ///< Each is a < or a <= of Int64 values.
  std::optional<Op> combine;  ///< It adds a term to a reduction that may take its terms in any order.

  bool isLoop() const { return kind == Kind::Loop; }
};

struct Nest {
  Statement root;
  std::vector<SymbolRef> outputs;
  std::vector<SymbolRef> tensors;  ///< All that were defined for the outputs, each after those that it reads.
};

/// The statements from the root to one of them.
using Path = std::vector<const Statement*>;

Statement makeLoop(const Axis& axis, std::vector<Statement> body, Mode mode = Mode::Serial);
Statement makeStore(const Expr& target, const Expr& value, Exprs guards = {});
/// Puts `body` inside a loop for each axis, the first outermost.
std::vector<Statement> nestIn(const std::vector<Axis>& axes, std::vector<Statement> body);
/// A copy with new ids.
Statement clone(Statement statement);

/// The paths of all statements, in the order of the text.
std::vector<Path> allPaths(const Statement& root);
/// Fails if the nest has no such statement.
Path pathTo(const Statement& root, int64_t id);
std::vector<Axis> axesOn(const Path& path);
Statement& find(Statement& root, int64_t id);
void replace(Statement& root, int64_t id, std::vector<Statement> replacement);

void forEachStore(Statement& root, const std::function<void(Statement&)>& visit);
/// Passes each node of each store through `change`, and then tidies the indices.
void rewriteStores(Statement& root, const std::function<Expr(const Expr&)>& change);
void substituteInStores(Statement& root, const Bindings& bindings);

/// The statements that compute the box of `tensor` that begins at `start` and fills `into`.
std::vector<Statement> produce(const Symbol& tensor, const SymbolRef& into, const Exprs& start);
/// The tensors that `outputs` need, each after those that it reads.
std::vector<SymbolRef> tensorsFor(const std::vector<SymbolRef>& outputs);
Nest makeNest(const std::vector<SymbolRef>& outputs);

std::string text(const Statement& statement, int depth = 0);

}  // namespace frit::loopnest
