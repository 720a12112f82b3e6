#pragma once

#include <frit/tensor.h>

#include <map>
#include <string>

namespace frit {

// A save replaces its file in one step: if it fails, an existing file is left as it was.

FRIT_API Tensor loadNpy(const std::string& path);
FRIT_API void saveNpy(const std::string& path, const Tensor& tensor);

/// `path` may be the `.index.json` of a sharded checkpoint. Tensors of dtypes that Frit lacks are left out,
/// with a warning.
FRIT_API std::map<std::string, Tensor> loadSafetensors(const std::string& path);
FRIT_API void saveSafetensors(const std::string& path, const std::map<std::string, Tensor>& tensors);

}  // namespace frit
