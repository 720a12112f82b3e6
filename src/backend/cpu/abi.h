// The host's view of how CPU kernels are called.
#pragma once

#include "../../../templates/cpu/params.h"
// The blocks use the types of the parameters.
#include "../../../templates/cpu/gemm/blocks.h"
#include "../../../templates/cpu/gemm/winograd.h"
