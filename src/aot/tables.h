// The host's view of the structs of a built library.
#pragma once

// clang-format off
#include "../../templates/aot/tables.h"
#include "../../templates/aot/features.h"
// clang-format on
