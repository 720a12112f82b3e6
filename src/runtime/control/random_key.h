// The key under which one call's random ops hash their positions.
#pragma once

#include <array>

#include "lower/cuts.h"

namespace frit {

/// Each word is a 32-bit integer. They reach kernels as `float` arguments do, which both devices can read.
using RandomKey = std::array<double, kRandomKeyWords>;

/// The next key of the sequence that setSeed starts.
RandomKey drawRandomKey();

}  // namespace frit
