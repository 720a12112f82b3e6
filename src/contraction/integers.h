// Recognises the factors of a quantized product, which are floats that hold small integers.
#pragma once

#include "contraction/product.h"

namespace frit {

/// Whether each element of the factor is 0, or a byte less a zero point of the same type that holds for the
/// whole depth. Along the depth, they and 0 then lie within 255 of each other.
bool holdsCentredBytes(const Product& product, const Factor& factor, const Schedule& schedule);

}  // namespace frit
