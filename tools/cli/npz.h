#pragma once

#include <frit/tensor.h>

#include <map>
#include <string>

namespace frit::cli {

/// The arrays that `numpy.savez` or `numpy.savez_compressed` wrote, by name.
std::map<std::string, Tensor> loadNpz(const std::string& path);

}  // namespace frit::cli
