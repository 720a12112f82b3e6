// Recognises the factors of a quantized product, which are floats that hold small integers.
#pragma once

#include "contraction/product.h"

namespace frit {

/// Whether each element of the factor is 0, or a byte less a zero point of the same type that holds for the
/// whole depth. Along the depth, they and 0 then lie within 255 of each other.
bool holdsCentredBytes(const Product& product, const Factor& factor, const Schedule& schedule);

/// Whether a temporary of floats holds only integers from 0 to 255.
bool holdsUnsignedBytes(int buffer, const Schedule& schedule);
/// Whether the factor is signed bytes whose zero points are all 0.
bool holdsSignedBytes(const Factor& factor, const Schedule& schedule);

/// A factor as small integers times scales. Either they are signed bytes with one scale for the whole depth,
/// or each 32 steps have one scale and pick from 16 integers in a row, between -15 and 15.
struct ScaledIntegers {
  Factor integers, scales;
  bool areNibbles = false;
};

std::optional<ScaledIntegers> asScaledIntegers(const Product& product, const Factor& factor);

}  // namespace frit
