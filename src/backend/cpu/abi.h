// The host's view of steps, of their runners, and of how kernels are called.
#pragma once

// Each needs those above it.
// clang-format off
#include "../../../templates/cpu/isa/processor.h"
#include "../../../templates/cpu/params.h"
#include "../../../templates/cpu/gemm/blocks.h"
#include "../../../templates/cpu/narrow/layout.h"
#include "../../../templates/cpu/run/step.h"
#include "../../../templates/cpu/run/loops.h"
#include "../../../templates/cpu/run/matrix.h"
#include "../../../templates/cpu/run/narrow.h"
#include "../../../templates/cpu/run/product.h"
#include "../../../templates/cpu/run/attention.h"
#include "../../../templates/cpu/run/winograd.h"
#include "../../../templates/cpu/run/depthwise.h"
#include "../../../templates/cpu/run/plan.h"
// clang-format on
