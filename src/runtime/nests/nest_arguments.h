// Pairs the arguments of a launch with the buffers and variables of a loop nest.
#pragma once

#include <frit/compiler.h>

#include "loopnest/machine.h"

namespace frit {

class NestArguments {
 public:
  /// Fails unless `inputs` supply all that the nest uses.
  NestArguments(const loopnest::Nest& nest, std::vector<loopnest::SymbolRef> inputs, Device device);

  /// The input buffers, the outputs, and then the tensors in between.
  const std::vector<loopnest::SymbolRef>& buffers() const { return buffers_; }
  Device device() const { return device_; }
  /// Checks the arguments, and allocates the tensors in between.
  loopnest::Machine bind(Arguments inputs, Arguments outputs, void* stream) const;

 private:
  void requireSupplied(const loopnest::Exprs& roots, const loopnest::Path& path) const;

  std::vector<loopnest::SymbolRef> arguments_;  ///< The inputs and then the outputs.
  size_t inputCount_;
  std::vector<loopnest::SymbolRef> buffers_;
  Device device_;
};

}  // namespace frit
