#include "graph/literal.h"

#include "graph/number.h"
#include "graph/type.h"

namespace frit::ir {
namespace {

Literal verbatim(std::string text) { return {std::move(text), Literal::Form::Verbatim}; }

/// The kind of the numbers in a constant of this type: Float for `float`, `float[]` and `float?` alike.
Type::Kind elementKind(const Type& type) {
  return namedType(std::string_view(type.text).substr(0, type.text.find_first_of("[?"))).kind;
}

/// Reads a number, a named constant or a type.
Literal readAtom(Reader& reader, Type::Kind kind) {
  const std::string_view token = reader.peek(kSigns);
  if (token == "None" && reader.accept(token)) return {};
  if ((token == "True" || token == "False") && reader.accept(token)) return {token == "True"};
  if (kind == Type::Kind::Bool) return {readInteger(reader, "a bool") != 0};
  if (kind == Type::Kind::Int || (kind != Type::Kind::Float && toNumber<int64_t>(token))) {
    return {readInteger(reader, "a 64-bit integer")};
  }
  if (kind == Type::Kind::Float || toNumber<double>(token)) return {readNumber<double>(reader, "a float")};
  if (token.ends_with('j') && reader.accept(token)) return verbatim(std::string(token));  // complex
  if (token.empty() || isDigit(token[0])) reader.expected("a value");
  return verbatim(readType(reader).text);
}

Literal readValue(Reader& reader, Type::Kind kind);

Literal readSequence(Reader& reader, Type::Kind kind, Literal::Form form) {
  std::vector<Literal> items;
  reader.list(form == Literal::Form::Tuple ? ")" : "]", [&] { items.push_back(readValue(reader, kind)); });
  return {std::move(items), form};
}

/// Reads `List[int], [])`, which is how an empty list keeps its type.
Literal readAnnotated(Reader& reader, Type::Kind kind) {
  reader.word("a type");
  if (reader.sees("[")) reader.skipBrackets('[', ']');
  reader.expect(",");
  Literal literal;
  reader.nested([&] { literal = readValue(reader, kind); });
  reader.expect(")");
  return literal;
}

Literal readValue(Reader& reader, Type::Kind kind) {
  const size_t start = reader.position();
  if (reader.sees("\"")) return {reader.quoted()};
  if (reader.accept("[")) return readSequence(reader, kind, Literal::Form::Plain);
  if (reader.accept("(")) return readSequence(reader, kind, Literal::Form::Tuple);
  if (reader.accept("annotate(")) return readAnnotated(reader, kind);
  if (reader.sees("{") && kind == Type::Kind::Tensor) return {readTensor(reader, {})};
  if (reader.sees("{")) {
    reader.skipBrackets('{', '}');
  } else if (reader.sees("<")) {
    reader.skipBrackets('<', '>');
  } else {
    return readAtom(reader, kind);
  }
  return verbatim(reader.since(start));
}

std::string printSequence(const std::vector<Literal>& items, Literal::Form form) {
  std::string text;
  for (const Literal& item : items) text += (text.empty() ? "" : ", ") + printLiteral(item, {});
  if (form != Literal::Form::Tuple) return "[" + text + "]";
  return "(" + text + (items.size() == 1 ? ",)" : ")");
}

}  // namespace

Literal readLiteral(Reader& reader, const Type& type) {
  if (!holdsTensor(type)) return readValue(reader, elementKind(type));
  if (reader.accept(kElidedTensor)) return verbatim(std::string(kElidedTensor));
  return {readTensor(reader, type)};
}

std::string printLiteral(const Literal& literal, const Type& type) {
  if (const auto* flag = std::get_if<bool>(&literal.value)) {
    if (type.kind == Type::Kind::Bool) return *flag ? "1" : "0";
    return *flag ? "True" : "False";
  }
  if (const auto* integer = std::get_if<int64_t>(&literal.value)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&literal.value)) return printReal(*real);
  if (const auto* tensor = std::get_if<Tensor>(&literal.value)) return printTensor(*tensor, type);
  if (const auto* text = std::get_if<std::string>(&literal.value)) {
    return literal.form == Literal::Form::Verbatim ? *text : quote(*text);
  }
  if (const auto* items = std::get_if<std::vector<Literal>>(&literal.value)) {
    return printSequence(*items, literal.form);
  }
  return "None";
}

}  // namespace frit::ir
