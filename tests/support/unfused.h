// Compilers that stand for a built library whose build foresaw nothing.
#pragma once

#include <frit/compiler.h>

namespace frit::test {

enum class Kernels : uint8_t {
  UnfusedAndMethods,  ///< It also has the kernels of products, convolutions and routines.
  UnfusedAlone,
};

const FusionCompiler& compilerWith(Kernels kernels);

}  // namespace frit::test
