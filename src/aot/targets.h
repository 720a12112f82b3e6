// The kinds of processor that a library is built for, and the compilers that serve each.
#pragma once

#include "aot/tables.h"
#include "backend/cpu/machine.h"
#include "backend/cpu/supply.h"
#include "jit/toolchain.h"

namespace frit::aot {

struct KnownFeature {
  std::vector<const char*> macros;  ///< Compilers do not all spell them alike.
  built::Feature feature;           ///< Named as the `target` attribute names it.
};

struct Target {
  std::string name;
  Toolchain toolchain;
  cpu::Machine machine;
  std::vector<built::Feature> features;
  /// Compiles for this machine with the target's vector width, to pack the weights.
  std::unique_ptr<HostCompiler> packingCompiler;
  std::unique_ptr<cpu::KernelSupply> packers;

  bool usesTiles() const;
};

struct Compilers {
  Command common;               ///< With the user's flags, for code that runs on any processor of the family.
  std::string foreignTriple;    ///< Such as "aarch64-linux-gnu", for a cross compiler.
  Config host;                  ///< For what must run during the build.
  std::vector<Target> targets;  ///< The best first.
};

Compilers findCompilers(const Config& config, std::vector<std::string> targetNames);
/// Those of the target's family.
const std::vector<KnownFeature>& knownFeatures(const HostTarget& target);

}  // namespace frit::aot
