// The host's view of the structs of a built library.
#pragma once

// clang-format off
#include "../../templates/cpu/isa/features.h"
#include "../../templates/aot/tables.h"
// clang-format on
