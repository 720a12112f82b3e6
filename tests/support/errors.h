#pragma once

#include <frit/error.h>

#include <string>

namespace frit::test {

/// The message of the Error that `action` throws, or "no error".
template <class Action>
std::string messageOf(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace frit::test
