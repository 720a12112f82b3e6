// Runs fixtures through the whole compiler, on any device.
#pragma once

#include <frit/compiler.h>

#include "support/fixtures.h"

namespace frit::test {

/// A part of `fixtures` that compiles in seconds: one dtype of every `stride`th row, and the first of each
/// op.
std::vector<Fixture> sampleFixtures(const std::vector<Fixture>& fixtures, int stride);

/// Every `stride`th fixture of all families.
std::vector<Fixture> spreadOfFixtures(size_t stride);

/// Describes each fixture whose results differ. Many share one graph, and so one run of the compiler.
std::vector<std::string> compiledFaults(const FusionCompiler& compiler, std::vector<Fixture> fixtures,
                                        Device device = {});

}  // namespace frit::test
