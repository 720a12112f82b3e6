#pragma once

#include <string>
#include <string_view>

namespace frit {

/// Text from a user's file, fit for a message: in double quotes, with control characters and bytes that are
/// not UTF-8 escaped.
std::string inQuotes(std::string_view text);

}  // namespace frit
