// The families of built-in ops. Each is defined in the file of its name.
#pragma once

#include "ops/registry.h"

namespace frit {

/// Registers all of them.
void registerFamilies(Registrar& registrar);

}  // namespace frit
