// Commands are vectors of words. No shell ever sees one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace frit {

using Command = std::vector<std::string>;

/// Splits by the shell's rules for quotes and backslashes, and expands nothing.
Command splitWords(std::string_view text);
/// The text that `splitWords`, or a shell, turns back into `command`.
std::string joinWords(const Command& command);

/// The absolute path of each program of that name on PATH, in order. A name with a slash is a path.
std::vector<std::string> findPrograms(const std::string& name);

}  // namespace frit
