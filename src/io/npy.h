#pragma once

#include "io/file.h"

namespace frit::io {

/// The array in a .npy file, or in a member of a .npz archive.
Tensor readNpy(InputFile& file);

}  // namespace frit::io
