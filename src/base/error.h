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

/// Calls `action`, and puts `context`, such as a path, in front of the message of its failure.
template <class Action>
auto withContext(const std::string& context, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("{}: {}", context, error.what());
  }
}

/// Prints "frit: warning: MESSAGE" on stderr, unless this process has printed that message already.
void warnOnce(const std::string& message);

}  // namespace frit
