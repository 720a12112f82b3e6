#include "support/manual.h"

#include <doctest/doctest.h>

#include <fstream>
#include <iterator>

namespace frit::test {
namespace {

std::string textWithoutSpaces(const std::string& path) {
  std::ifstream file(FRIT_SOURCE_DIR "/" + path);
  return {std::istream_iterator<char>(file), std::istream_iterator<char>()};
}

}  // namespace

void checkExamples(const std::string& page, const std::string& source) {
  const std::string manual = textWithoutSpaces(page);
  const std::string code = textWithoutSpaces(source);
  const std::string opening = "```cpp";
  size_t at = manual.find(opening);
  CHECK(at != std::string::npos);
  for (; at != std::string::npos; at = manual.find(opening, at)) {
    at += opening.size();
    const std::string block = manual.substr(at, manual.find("```", at) - at);
    CHECK_MESSAGE(code.find(block) != std::string::npos, block);
  }
}

}  // namespace frit::test
