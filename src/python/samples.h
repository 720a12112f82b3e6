// Notices that frozen weights have been rewritten, for much less than it would cost to read them.
#pragma once

#include "tensors.h"

namespace frit::python {

void bindSamples(nb::module_& module);

}  // namespace frit::python
