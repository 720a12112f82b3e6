// Tells whether an attention may leave out the keys that a mask hides, as a causal one does half of them.
#pragma once

#include "contraction/attention.h"

namespace frit {

/// True if both of these hold:
/// - The scores' epilogue turns a sum of NaN into -inf only where it would do so with any sum. Running it on
///   NaN then finds the masked scores without computing the product.
/// - Like a softmax, `rows` gives all scores of -inf in a row one weight, which is 0 or NaN. Its reductions
///   are the same with one such score as with many.
bool maySkipMasked(const Attention& attention, const FusedKernel& rows);

}  // namespace frit
