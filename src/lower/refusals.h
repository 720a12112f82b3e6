#pragma once

#include <string_view>

namespace frit {

/// Why an op that is not in the registry cannot run, and what to do about it where something can be done.
const char* refusalFor(std::string_view op);

}  // namespace frit
