// Users' formulas are ordinary expressions whose loads read symbols. A variable is a symbol of rank 0, each
// index is one Int64 expression, and operand 0 of a load, if set, is a guard: where it is false the load is
// 0.
#pragma once

#include "expr/stage.h"

namespace frit::loopnest {

using Exprs = std::vector<Expr>;
struct Symbol;
using SymbolRef = std::shared_ptr<const Symbol>;

/// A variable that takes the values 0 to extent - 1.
struct Axis {
  SymbolRef variable;
  Expr extent;
};

/// How a Compute or Reduce defines a tensor.
struct Definition {
  std::vector<Axis> axes;  ///< One for each dimension, and then the reduced ones.
  Expr term;               ///< The element, unless `step` is set.
  Expr initial;
  SymbolRef total;            ///< In `step`: the result so far.
  Expr step;                  ///< The result after one more term.
  std::optional<Op> combine;  ///< Set if the terms may be taken in any order.
  bool isDot = false;
};

/// Of its base, only the dtype and the quantization are used.
struct Symbol : Stage {
  enum class Role : uint8_t { Scalar, Axis, Buffer };

  Role role = Role::Buffer;
  std::string name;
  Exprs dims;
  Exprs steps;                     ///< The strides.
  int64_t largest = kMaxElements;  ///< Of an Int64 variable: it is never more.
  std::optional<Definition> definition;
  StageRef operand;                 ///< In a custom op: the tensor that this buffer stands for,
  std::weak_ptr<const void> lease;  ///< until this expires.
};

std::shared_ptr<Symbol> makeSymbol(Symbol::Role role, std::string name, DType dtype, Exprs dims = {});
inline SymbolRef makeAxis(std::string name) {
  return makeSymbol(Symbol::Role::Axis, std::move(name), DType::Int64);
}

Expr integer(int64_t value);
std::optional<int64_t> knownInteger(const Expr& value);
Expr read(const SymbolRef& symbol, const Exprs& indices = {}, const Expr& guard = {});
SymbolRef symbolOf(const Expr& load);
Exprs indicesOf(const Expr& load);
/// Either may be null, which counts as true.
Expr both(const Expr& a, const Expr& b);

/// Each node once, after its operands and indices.
Exprs nodesIn(const Exprs& roots);
Exprs bufferLoadsIn(const Expr& root);
bool uses(const Expr& root, const SymbolRef& symbol);
/// Whether it reads no buffer and no axis, and so has one value throughout a call.
bool isInvariant(const Expr& root);
bool same(const Expr& a, const Expr& b);

/// Rebuilds an expression from the leaves up, passing each node through `change`.
Expr rewrite(const Expr& root, const std::function<Expr(const Expr&)>& change);
using Bindings = std::vector<std::pair<SymbolRef, Expr>>;
Expr substitute(const Expr& root, const Bindings& bindings);

/// As a person would write it.
std::string text(const Expr& root);

}  // namespace frit::loopnest
