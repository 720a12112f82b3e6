#pragma once

#include <fmt/core.h>
#include <frit/error.h>

#include <string>
#include <utility>

namespace frit {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// Prints "frit: warning: MESSAGE" on stderr, unless this process has printed that message already.
void warnOnce(const std::string& message);

}  // namespace frit
