#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace frit {

/// A loaded shared library. It is unloaded when the last copy, or symbol from it, goes.
using SharedLibrary = std::shared_ptr<void>;

/// Loads the bytes of a shared library from memory, so that neither a `noexec` mount nor a change to a file
/// can matter.
SharedLibrary loadSharedLibrary(std::string_view image);

/// The address of a symbol, which keeps its library loaded.
std::shared_ptr<void> symbolIn(const SharedLibrary& library, const std::string& name);

}  // namespace frit
