#include "base/quote.h"

#include <fmt/core.h>

#include <bit>

namespace frit {
namespace {

/// The length of the printable UTF-8 character that starts `text`, or 0.
size_t printableLength(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  const size_t length = std::countl_one(first);
  if (length == 0) return first >= ' ' && first != 0x7f ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t code = first & (0x7f >> length);
  for (const unsigned char next : text.substr(1, length - 1)) {
    if (std::countl_one(next) != 1) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr char32_t kLeast[] = {0xa0, 0x800, 0x10000};  // below are controls, and overlong forms
  const bool isSurrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kLeast[length - 2] && code <= 0x10ffff && !isSurrogate ? length : 0;
}

}  // namespace

std::string inQuotes(std::string_view text) {
  constexpr std::string_view kSpecial = "\"\\\n\r\t";
  constexpr std::string_view kLetters = "\"\\nrt";
  std::string result = "\"";
  for (size_t length = 0; !text.empty(); text.remove_prefix(length > 0 ? length : 1)) {
    length = printableLength(text);
    if (const size_t special = kSpecial.find(text[0]); special != std::string_view::npos) {
      result += {'\\', kLetters[special]};
    } else if (length == 0) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else {
      result += text.substr(0, length);
    }
  }
  return result + '"';
}

}  // namespace frit
