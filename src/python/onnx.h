// What frit.onnx needs of the importer.
#pragma once

#include "tensors.h"

namespace frit::python {

void bindOnnx(nb::module_& module);

}  // namespace frit::python
