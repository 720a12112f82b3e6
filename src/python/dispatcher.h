// The path of a warm call from PyTorch. It runs no Python code.
#pragma once

#include "tensors.h"

namespace frit::python {

/// Adds the classes Launcher and Dispatcher, which _core.pyi describes.
void bindDispatcher(nb::module_& module);

}  // namespace frit::python
