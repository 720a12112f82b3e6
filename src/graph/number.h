// Numbers in the text of a graph. Nothing here depends on the locale.
#pragma once

#include <charconv>
#include <optional>

#include "base/error.h"
#include "base/shape.h"
#include "graph/reader.h"

namespace frit::ir {

/// What a number may hold besides the characters of a name.
constexpr std::string_view kSigns = "+-";

/// Nothing unless all of `token` is a T that is in range.
template <class T>
std::optional<T> toNumber(std::string_view token) {
  T value{};
  const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), value);
  if (error != std::errc() || end != token.data() + token.size()) return std::nullopt;
  return value;
}

template <class T>
T readNumber(Reader& reader, std::string_view what) {
  const std::optional<T> value = toNumber<T>(reader.peek(kSigns));
  if (!value) reader.expected(what);
  reader.word(what, kSigns);
  return *value;
}

inline int64_t readInteger(Reader& reader, std::string_view what) {
  return readNumber<int64_t>(reader, what);
}

/// The shortest text that reads back as `value`, and not as an integer.
inline std::string printReal(double value) {
  const std::string text = fmt::format("{}", value);
  return toNumber<int64_t>(text) ? text + "." : text;
}

/// numel, whose failure names the line.
inline int64_t checkedNumel(const Reader& reader, const Shape& sizes) {
  try {
    return numel(sizes);
  } catch (const Error& error) {
    reader.fail(error.what());
  }
}

}  // namespace frit::ir
