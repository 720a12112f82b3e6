// Runs a 3 by 3 convolution with 4 multiplications for each result and channel instead of 9.
#pragma once

#include "backend/cpu/step.h"
#include "contraction/product.h"

namespace frit::cpu {

/// Null unless the product is such a convolution with a stride of 1, and large enough to gain.
std::unique_ptr<Step> makeWinogradStep(Product product, StepContext& context);

}  // namespace frit::cpu
