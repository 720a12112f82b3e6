#include "onnx/formula.h"

#include <algorithm>

#include "base/error.h"
#include "graph/number.h"

namespace frit::onnx {
namespace {

bool takeMark(std::string_view& text, char mark) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  if (!text.starts_with(mark)) return false;
  text.remove_prefix(1);
  return true;
}

std::string_view takeUntil(std::string_view& text, std::string_view ends) {
  const std::string_view word = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(word.size());
  return word;
}

Formula takeFormula(std::string_view& text);

std::vector<Formula> takeParts(std::string_view& text, char closing) {
  std::vector<Formula> parts;
  while (!takeMark(text, closing)) {
    parts.push_back(takeFormula(text));
    takeMark(text, ',');
  }
  return parts;
}

Formula takeFormula(std::string_view& text) {
  using enum Formula::Kind;
  if (takeMark(text, '[')) return {.kind = List, .parts = takeParts(text, ']')};
  if (takeMark(text, '\'')) {
    Formula quoted{.constant = {std::string(takeUntil(text, "'"))}};
    takeMark(text, '\'');
    return quoted;
  }
  const std::string word(takeUntil(text, "()[],=? "));
  if (word.empty()) fail("cannot read the formula at '{}'", text);
  if (word == "$*") return {.kind = Inputs};
  if (word[0] == '$') return {.kind = Input, .position = ir::toNumber<size_t>(word.substr(1)).value()};
  if (word == "None") return {};
  if (word == "True" || word == "False") return {.constant = {word == "True"}};
  if (const auto integer = ir::toNumber<int64_t>(word)) return {.constant = {*integer}};
  if (const auto real = ir::toNumber<double>(word)) return {.constant = {*real}};
  if (takeMark(text, '(')) {
    const char* space = word.find("::") != std::string::npos ? "" : word[0] <= 'Z' ? "onnx::" : "aten::";
    return {.kind = Call, .name = space + word, .parts = takeParts(text, ')')};
  }
  Formula name{.kind = Name, .name = word};
  if (takeMark(text, '?')) name.parts.emplace_back();
  if (takeMark(text, '=')) name.parts.push_back(takeFormula(text));
  return name;
}

}  // namespace

Formula parseFormula(std::string_view text) {
  Formula formula = takeFormula(text);
  if (!text.empty()) fail("cannot read the formula at '{}'", text);
  return formula;
}

}  // namespace frit::onnx
