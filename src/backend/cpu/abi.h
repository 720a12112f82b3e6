// The host's view of how CPU kernels are called.
#pragma once

#include "../../../templates/cpu/params.h"
