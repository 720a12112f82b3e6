#include "jit/command.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"

namespace frit {
namespace {

bool isOneOf(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

std::string quoteWord(const std::string& word) {
  if (!word.empty() && word.find_first_of(" \t\n'\"\\$`*?[]{}()<>|&;#~!") == std::string::npos) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

}  // namespace

Command splitWords(std::string_view text) {
  Command words;
  bool inWord = false;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (!quote && isOneOf(c, " \t\r\n")) {
      inWord = false;
      continue;
    }
    if (!inWord) words.emplace_back();
    inWord = true;
    if (c == '\\' && i + 1 < text.size() && (!quote || (quote == '"' && isOneOf(text[i + 1], "\"\\$`")))) {
      words.back() += text[++i];
    } else if (quote ? c == quote : isOneOf(c, "'\"")) {
      quote = quote ? '\0' : c;
    } else {
      words.back() += c;
    }
  }
  if (quote) fail("a quote is not closed in: {}", text);
  return words;
}

std::string joinWords(const Command& command) {
  std::string text;
  for (const std::string& word : command) text += (text.empty() ? "" : " ") + quoteWord(word);
  return text;
}

std::vector<std::string> findPrograms(const std::string& name) {
  std::vector<std::string> programs;
  const auto consider = [&](const std::filesystem::path& path) {
    std::error_code ignored;
    if (access(path.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(path, ignored)) {
      programs.push_back(std::filesystem::absolute(path, ignored));
    }
  };
  if (isOneOf('/', name)) {
    consider(name);
    return programs;
  }
  const char* variable = std::getenv("PATH");
  const std::string_view folders = variable ? variable : "/usr/bin:/bin";
  for (size_t begin = 0; begin < folders.size();) {
    const size_t end = std::min(folders.find(':', begin), folders.size());
    if (end > begin) consider(std::filesystem::path(folders.substr(begin, end - begin)) / name);
    begin = end + 1;
  }
  return programs;
}

}  // namespace frit
