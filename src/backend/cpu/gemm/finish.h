// Recognises the epilogues that a core can apply itself. See Finish in templates/cpu/gemm/blocks.h.
#pragma once

#include "backend/cpu/abi.h"
#include "contraction/product.h"

namespace frit::cpu {

/// Has no target unless a Finish gives the same bits as the product's epilogue.
run::TileKernel::FinishSlots findFinish(const Product& product);

}  // namespace frit::cpu
