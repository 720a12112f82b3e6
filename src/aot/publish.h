// Puts finished files into the user's folder, all or none.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace frit::aot {

/// Fails if `folder` could plainly not be written, so that a long build need not find out at its end.
void checkFolder(const std::filesystem::path& folder);

/// Moves the files of these names from `from` to `folder`, which it makes if need be.
void publish(const std::filesystem::path& from, const std::vector<std::string>& names,
             const std::filesystem::path& folder);

}  // namespace frit::aot
