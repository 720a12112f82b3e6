#include "graph/reader.h"

#include <algorithm>

#include "base/error.h"

namespace frit::ir {
namespace {

constexpr std::string_view kSpace = " \t\r\n\f\v";
constexpr std::string_view kEscapeLetters = "abfnrtv\\\"'";
constexpr std::string_view kEscapedCharacters = "\a\b\f\n\r\t\v\\\"'";
constexpr size_t kNowhere = std::string_view::npos;

bool isNameCharacter(char c) {
  return isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.' ||
         static_cast<unsigned char>(c) >= 0x80;
}

/// Where `graph(%` or `graph()` first starts a line, or else first occurs. A title may hold anything.
size_t findHeader(std::string_view text) {
  constexpr std::string_view kHeader = "graph(";
  size_t first = kNowhere;
  for (size_t at = text.find(kHeader); at != kNowhere; at = text.find(kHeader, at + 1)) {
    const size_t next = text.find_first_not_of(kSpace, at + kHeader.size());
    if (next == kNowhere || (text[next] != '%' && text[next] != ')')) continue;
    const size_t before = text.substr(0, at).find_last_not_of(" \t");
    if (before == kNowhere || text[before] == '\n') return at;
    first = std::min(first, at);
  }
  return first == kNowhere ? 0 : first;
}

}  // namespace

bool isName(std::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), isNameCharacter);
}

Reader::Reader(std::string_view text, std::string file) : text_(text), file_(std::move(file)) {
  if (text.size() > kMaxTextBytes) {
    fail(fmt::format("the text is past the limit of {} MiB", kMaxTextBytes >> 20));
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (sees(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  consume(findHeader(text_));
}

void Reader::moveTo(size_t position) {
  position = std::min(position, text_.size());
  line_ += static_cast<int>(std::count(text_.begin() + position_, text_.begin() + position, '\n'));
  position_ = position;
}

void Reader::consume(size_t length) {
  moveTo(position_ + length);
  tokenEnd_ = position_;
  tokenLine_ = line_;
  while (true) {
    moveTo(text_.find_first_not_of(kSpace, position_));
    if (!sees("#")) return;
    moveTo(text_.find_first_of("\r\n", position_));
  }
}

bool Reader::accept(std::string_view token) {
  if (!sees(token)) return false;
  consume(token.size());
  return true;
}

void Reader::expect(std::string_view token) {
  if (!accept(token)) expected(fmt::format("'{}'", token));
}

std::string_view Reader::peek(std::string_view extra) const {
  size_t end = position_;
  while (end < text_.size() && (isNameCharacter(text_[end]) || extra.find(text_[end]) != kNowhere)) ++end;
  return text_.substr(position_, end - position_);
}

std::string_view Reader::word(std::string_view what, std::string_view extra) {
  const std::string_view token = peek(extra);
  if (token.empty()) expected(what);
  consume(token.size());
  return token;
}

std::string Reader::quoted() {
  std::string value;
  for (size_t at = position_ + 1; at < text_.size() && text_[at] != '\n'; ++at) {
    if (text_[at] == '"') {
      consume(at + 1 - position_);
      return value;
    }
    const std::string_view escape = text_[at] == '\\' ? text_.substr(at + 1, 3) : "";
    if (escape.size() == 3 && escape.find_first_not_of("01234567") == kNowhere) {
      value += static_cast<char>((escape[0] - '0') * 64 + (escape[1] - '0') * 8 + (escape[2] - '0'));
      at += 3;
    } else if (!escape.empty() && kEscapeLetters.find(escape[0]) != kNowhere) {
      value += kEscapedCharacters[kEscapeLetters.find(escape[0])];
      at += 1;
    } else {
      value += text_[at];  // This keeps the malformed escapes that PyTorch prints for bytes beyond ASCII.
    }
  }
  failAt(line_, "expected '\"' to end the string");
}

void Reader::skipBrackets(char open, char close) {
  int depth = 0;
  do {
    if (atEnd()) expected(fmt::format("'{}'", close));
    const char next = text_[position_];
    if (next == open) ++depth;
    if (next == close) --depth;
    if (next == '"') {
      quoted();
    } else {
      consume(1);
    }
  } while (depth > 0);
}

void Reader::skipLine() {
  consume(std::min(text_.find_first_of("\r\n", position_), text_.size()) - position_);
}

void Reader::countItem() {
  if (++items_ > kMaxItems) {
    fail(fmt::format("the graph is past the limit of {} nodes, operands and list items", kMaxItems));
  }
}

std::string Reader::place(int line) const {
  return file_.empty() ? fmt::format("line {}", line) : fmt::format("{}:{}", file_, line);
}

void Reader::expected(std::string_view what) const {
  if (atEnd()) fail(fmt::format("expected {}, but the text ends", what));
  const std::string_view next = text_.substr(position_, 24);
  failAt(line_,
         fmt::format("expected {}, found {}", what, quote(next.substr(0, next.find_first_of("\r\n")))));
}

void Reader::failAt(int line, std::string_view message) const { frit::fail("{}: {}", place(line), message); }

void Reader::warnOfRounding(std::string_view token) {
  if (std::exchange(warned_, true)) return;
  warnOnce(
      fmt::format("{}: PyTorch rounds tensor constants when it prints them, and {} looks rounded; "
                  "frit.export keeps them exact",
                  place(tokenLine_), token));
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (const size_t escape = kEscapedCharacters.find(c); escape != kNowhere && c != '\'') {
      quoted += {'\\', kEscapeLetters[escape]};
    } else if (c >= ' ' && c <= '~') {
      quoted += c;
    } else {
      quoted += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    }
  }
  return quoted + '"';
}

}  // namespace frit::ir
