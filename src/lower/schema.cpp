#include "lower/schema.h"

#include <algorithm>

#include "base/error.h"
#include "graph/number.h"

namespace frit {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view withoutSpaces(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

/// Splits at the commas that lie outside brackets.
std::vector<std::string_view> splitAtCommas(std::string_view text) {
  std::vector<std::string_view> parts;
  if (withoutSpaces(text).empty()) return parts;
  size_t begin = 0;
  bool bracketed = false;
  for (size_t end = 0; end <= text.size(); ++end) {
    if (end == text.size() || (text[end] == ',' && !bracketed)) {
      parts.push_back(withoutSpaces(text.substr(begin, end - begin)));
      begin = end + 1;
    } else if (text[end] == '[' || text[end] == ']') {
      bracketed = text[end] == '[';
    }
  }
  return parts;
}

Operand parseDefault(std::string_view text, bool real) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return text == "True";
  if (text.size() >= 2 && (text[0] == '"' || text[0] == '\'')) {
    return std::string(text.substr(1, text.size() - 2));
  }
  if (text.starts_with('[') && text.ends_with(']')) {
    Operand::List items;
    for (const auto item : splitAtCommas(text.substr(1, text.size() - 2))) {
      items.push_back(parseDefault(item, real));
    }
    return items;
  }
  if (const auto value = ir::toNumber<int64_t>(text); value && !real) return *value;
  if (const auto value = ir::toNumber<double>(text)) return *value;
  fail("cannot read the default '{}'", text);
}

}  // namespace

Schema::Schema(std::string_view text) : text_(text) {
  try {
    const size_t open = text.find('(');
    if (open == kNowhere || !text.ends_with(')') || name().find("::") == kNowhere) {
      fail("expected namespace::name(parameters)");
    }
    for (const auto part : splitAtCommas(text.substr(open + 1, text.size() - open - 2))) {
      if (part != "*") parameters_.push_back(parseParameter(part));
    }
  } catch (const Error& error) {
    fail("bad schema '{}': {}", text, error.what());
  }
}

std::string_view Schema::name() const { return std::string_view(text_).substr(0, text_.find_first_of(".(")); }

Schema::Kind Schema::parseKind(std::string_view type) {
  if (type == "Tensor") return Kind::Tensor;
  if (type == "int" || type == "SymInt" || type == "ScalarType") return Kind::Int;
  if (type == "Scalar") return Kind::Scalar;
  if (type == "float") return Kind::Float;
  if (type == "bool") return Kind::Bool;
  if (type == "str" || type == "Device") return Kind::String;
  if (type == "Layout" || type == "MemoryFormat") return Kind::Int;
  if (type == "Generator") return Kind::String;  // No graph can hold one, so only None fits.
  if (type == "Any") return Kind::Any;
  fail("unknown type '{}'", type);
}

Schema::Parameter Schema::parseParameter(std::string_view text) {
  const size_t space = text.find(' ');
  if (space == kNowhere) fail("expected a type and a name, got '{}'", text);
  const std::string_view type = text.substr(0, space);
  Parameter parameter{.kind = parseKind(type.substr(0, type.find_first_of("?["))),
                      .list = type.find('[') != kNowhere,
                      .optional = type.ends_with('?'),
                      .optionalItems = type.find("?[") != kNowhere};
  if (const size_t equals = text.find('='); equals != kNowhere) {
    parameter.defaultValue =
        parseDefault(withoutSpaces(text.substr(equals + 1)), parameter.kind == Kind::Float);
  }
  return parameter;
}

bool Schema::fits(Kind kind, const Operand& operand) {
  if (kind == Kind::Any) return true;
  if (!operand.isNumber())
    return kind == Kind::Tensor ? operand.isTensor() : kind == Kind::String && operand.isString();
  const DType dtype = operand.number().dtype;
  switch (kind) {
    case Kind::Int: return dtype == DType::Int64;
    case Kind::Float: return dtype != DType::Bool;
    case Kind::Bool: return dtype == DType::Bool;
    default: return kind != Kind::String;
  }
}

bool Schema::fits(const Parameter& parameter, const Operand& operand) {
  if (parameter.optional && operand.isNone()) return true;
  if (!parameter.list) return fits(parameter.kind, operand);
  if (!operand.isList()) return parameter.kind == Kind::Int && fits(Kind::Int, operand);
  return parameter.kind == Kind::Any || std::ranges::all_of(operand.list(), [&](const Operand& item) {
           return (parameter.optionalItems && item.isNone()) || fits(parameter.kind, item);
         });
}

bool Schema::fits(const Operand::List& operands) const {
  if (operands.size() > parameters_.size()) return false;
  for (size_t position = 0; position < parameters_.size(); ++position) {
    const Parameter& parameter = parameters_[position];
    if (position < operands.size() ? !fits(parameter, operands[position]) : !parameter.defaultValue)
      return false;
  }
  return true;
}

void Schema::appendDefaults(Operand::List& operands) const {
  while (operands.size() < parameters_.size()) {
    operands.push_back(parameters_[operands.size()].defaultValue.value_or(Operand()));
  }
}

}  // namespace frit
