// A cursor over the text of a graph. It passes over white space and comments, and enforces the limits.
#pragma once

#include <string>
#include <string_view>

namespace frit::ir {

constexpr size_t kMaxTextBytes = size_t{64} << 20;
/// Nodes, results, operands and the items of lists, all together.
constexpr int kMaxItems = 4'000'000;
/// Of blocks, subgraphs, types and lists, all together.
constexpr int kMaxNesting = 100;

constexpr bool isDigit(char c) { return c >= '0' && c <= '9'; }
/// A name is made of letters, digits, `_`, `.` and bytes beyond ASCII.
bool isName(std::string_view text);

class Reader {
 public:
  /// Starts at the header of the graph, past any title. `file` may be empty.
  Reader(std::string_view text, std::string file);

  bool atEnd() const { return position_ == text_.size(); }
  bool sees(std::string_view token) const { return text_.substr(position_).starts_with(token); }
  /// Whether `token` comes next with no space before it.
  bool touches(std::string_view token) const { return position_ == tokenEnd_ && sees(token); }
  bool accept(std::string_view token);
  void expect(std::string_view token);

  /// The characters of a name, and of `extra`, that come next. There may be none.
  std::string_view peek(std::string_view extra = "") const;
  /// Consumes them. If there are none, `what` was expected.
  std::string_view word(std::string_view what, std::string_view extra = "");
  /// Consumes a string literal, and returns what it stands for.
  std::string quoted();
  /// Consumes a bracket and all up to its partner.
  void skipBrackets(char open, char close);
  void skipLine();

  /// Calls `item` for each of the items, separated by commas, that come before `close`, and consumes that.
  template <class Item>
  void list(std::string_view close, const Item& item) {
    nested([&] {
      while (!accept(close)) {
        countItem();
        item();
        if (!accept(",") && !sees(close)) expected("',' or '" + std::string(close) + "'");
      }
    });
  }
  template <class Body>
  void nested(const Body& body) {
    if (++depth_ > kMaxNesting) fail("nesting is past the limit of " + std::to_string(kMaxNesting));
    body();
    --depth_;
  }
  void countItem();

  size_t position() const { return position_; }
  /// The text that was consumed from `start` on.
  std::string since(size_t start) const { return std::string(text_.substr(start, tokenEnd_ - start)); }
  /// The line of the next token.
  int line() const { return line_; }

  /// Fails at the next token.
  [[noreturn]] void expected(std::string_view what) const;
  /// Fails at the last token that was consumed.
  [[noreturn]] void fail(std::string_view message) const { failAt(tokenLine_, message); }
  [[noreturn]] void failAt(int line, std::string_view message) const;
  /// Says that the last token has probably lost digits. Only the first such token of a text is reported.
  void warnOfRounding(std::string_view token);

 private:
  void moveTo(size_t position);
  void consume(size_t length);
  std::string place(int line) const;

  std::string_view text_;
  std::string file_;
  size_t position_ = 0;
  size_t tokenEnd_ = 0;
  int line_ = 1;
  int tokenLine_ = 1;
  int depth_ = 0;
  int items_ = 0;
  bool warned_ = false;
};

/// A string literal of printable ASCII that Reader::quoted reads as `text`.
std::string quote(std::string_view text);

}  // namespace frit::ir
