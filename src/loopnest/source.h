// Prints a loop nest as C++ or CUDA. No name that a user chose reaches the source.
#pragma once

#include "expr/kernel.h"
#include "loopnest/statement.h"

namespace frit::loopnest {

struct NestSource {
  std::string text;
  Exprs parameters;                   ///< What the host computes and passes, as the bits of Scalars.
  std::vector<const char*> failures;  ///< A kernel reports one more than the position of a check's message.
  Kernel instructions;                ///< All that it computes, from which to choose its preludes.
};

/// The kernel takes the address of each of `buffers`.
NestSource printForCpu(const Statement& root, const std::vector<SymbolRef>& buffers, int vectorBytes);
/// Prints one statement of the root. Each is a launch of its own, which is how they are synchronised.
NestSource printForCuda(const Statement& statement, const std::vector<SymbolRef>& buffers);

}  // namespace frit::loopnest
