// Ties the examples in the manual to code that the tests run.
#pragma once

#include <string>

namespace frit::test {

/// Checks that `page` has blocks of C++, and that `source` holds each of them, but for white space. Both
/// paths start at the project's root.
void checkExamples(const std::string& page, const std::string& source);

}  // namespace frit::test
