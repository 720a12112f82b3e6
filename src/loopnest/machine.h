// Runs statements one at a time, with every access checked: the oracle for schedules and for generated code,
// and the fallback without a compiler.
#pragma once

#include <map>

#include "loopnest/statement.h"

namespace frit::loopnest {

class Machine {
 public:
  Scalar evaluate(const Expr& root);
  Shape evaluate(const Exprs& integers);
  void run(const Statement& statement);

  std::map<SymbolRef, Scalar> variables;
  std::map<SymbolRef, Tensor> buffers;

 private:
  /// A node, with the positions of its operands and indices among the nodes before it.
  struct Step {
    Expr node;
    std::array<size_t, 3> operands{};
    std::vector<size_t> indices;
  };

  const std::vector<Step>& stepsOf(const Expr& root);
  Scalar evaluate(const Step& step, const std::vector<Scalar>& values) const;
  void store(const Statement& store);

  std::map<const Node*, std::vector<Step>> steps_;
};

}  // namespace frit::loopnest
