// Prints one store of a loop nest, through the printer that the fuser's kernels use.
#pragma once

#include <map>

#include "emit/printer.h"
#include "loopnest/source.h"

namespace frit::loopnest {

/// What the stores of one nest share while it is printed.
struct Scope {
  /// A literal, or the name of a value that the host computes.
  std::string parameter(const Expr& invariant);
  /// The number that a kernel reports to fail with this message.
  size_t failure(const char* message);

  NestSource& source;
  std::map<SymbolRef, std::string> names;  ///< Of axes and buffers.
  SymbolRef lanes;                         ///< The axis of the enclosing vectorized loop. It names lane 0.
  bool isTail = false;                     ///< Only the lanes in `active` exist.
  bool isWide = false;                     ///< Some vector in that loop has 64-bit lanes.
};

std::string printStore(const Statement& store, Scope& scope);

}  // namespace frit::loopnest
