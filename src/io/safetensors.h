#pragma once

#include <frit/tensor.h>

#include <map>
#include <string>

namespace frit::io {

/// As loadSafetensors, but large tensors stay in the file until they are read. The file may be replaced or
/// removed while they live, but must not be written.
std::map<std::string, Tensor> mapSafetensors(const std::string& path);

}  // namespace frit::io
