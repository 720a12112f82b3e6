// Prints a loop nest as C++ or CUDA. No name that a user chose reaches the source.
#pragma once

#include "expr/kernel.h"
#include "loopnest/statement.h"

namespace frit::loopnest {

constexpr int64_t kMaxBlockThreads = 1024;

struct NestSource {
  std::string text;
  Exprs parameters;                     ///< What the host computes and passes, as the bits of Scalars.
  std::vector<const char*> failures;    ///< A kernel reports one more than the position of a check's message.
  Kernel instructions;                  ///< All that it computes, from which to choose its preludes.
  std::array<Expr, 3> blocks, threads;  ///< On CUDA: the extents of the loops that are bound to x, y and z.
};

/// The kernel takes the address of each of `buffers`.
NestSource printForCpu(const Statement& root, const std::vector<SymbolRef>& buffers, int vectorBytes);
/// Prints one statement of the root. Each is a launch of its own, which is how they are synchronised.
NestSource printForCuda(const Statement& statement, const std::vector<SymbolRef>& buffers);

}  // namespace frit::loopnest
