#include "emit/printer.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace frit {
namespace {

std::string realText(double value, bool single) {
  if (!std::isfinite(value)) {
    if (single)
      return fmt::format("fromBits<f32>({:#x})", std::bit_cast<uint32_t>(static_cast<float>(value)));
    return fmt::format("fromBits<f64>({:#x})", std::bit_cast<uint64_t>(value));
  }
  // The shortest digits that read back exactly. fmt ignores the locale.
  std::string text = single ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return single ? text + "f" : text;
}

/// Op names come from users' text, and a backslash or a line end could turn a comment into code.
std::string commentText(std::string text) {
  std::ranges::replace_if(
      text, [](char letter) { return letter < '0' || letter > 'z' || letter == '\\'; }, '?');
  return text;
}

/// Whether a float is sure to be one that `dtype` holds, as it only picks among such values or flips signs.
bool isHeldBy(const Kernel& code, ValueNumber value, DType dtype, int depth = 3) {
  const Instruction& instruction = code[value];
  const auto [a, b, c] = instruction.operands;
  const auto held = [&](ValueNumber operand) {
    return depth > 0 && isHeldBy(code, operand, dtype, depth - 1);
  };
  switch (instruction.op) {
    case Op::Constant: return instruction.literal.real() == 0;
    case Op::Cast: return code[a].dtype == dtype;
    case Op::Neg:
    case Op::Abs: return held(a);
    case Op::Min:
    case Op::Max: return held(a) && held(b);
    case Op::Select: return held(b) && held(c);
    default: return false;
  }
}

}  // namespace

const char* elementType(DType dtype) {
  constexpr std::array kNames{"b8", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"};
  return kNames.at(static_cast<size_t>(storageType(dtype)));
}

std::string valueType(DType dtype, bool isVector) {
  return std::string(isVector ? "v" : "") + (dtype == DType::Bool ? "bool" : elementType(computeType(dtype)));
}

std::string literalText(DType dtype, Scalar value) {
  if (dtype == DType::Bool) return value.integer() != 0 ? "true" : "false";
  const DType held = computeType(dtype);
  if (!isFloating(held) && value == lowest(held)) {
    return fmt::format("{}(-{} - 1)", elementType(held), highest(held).integer());
  }
  if (held == DType::Int64) return fmt::format("i64({})", value.integer());
  const std::string text =
      held == DType::Int32 ? std::to_string(value.integer()) : realText(value.real(), held == DType::Float32);
  return text[0] == '-' ? "(" + text + ")" : text;
}

std::string combinerName(Op op) {
  std::string name = facts(op).name;
  name[0] = static_cast<char>(name[0] - 'a' + 'A');
  return name;
}

std::string Printer::name(ValueNumber value, int copy) const {
  if (code_[value].op == Op::Constant) return literalText(code_[value].dtype, code_[value].literal);
  if (!vectors_[value] || copy == kNoCopy) return fmt::format("v{}", value);
  return fmt::format("v{}{}", value, static_cast<char>('a' + copy));
}

std::string Printer::name(ValueNumber value, int copy, bool asVector) const {
  if (!asVector || vectors_[value]) return name(value, copy);
  return fmt::format("splat<{}>({})", valueType(code_[value].dtype, true), name(value));
}

std::string Printer::expression(ValueNumber value, int copy) const {
  const Instruction& instruction = code_[value];
  const auto [a, b, c] = instruction.operands;
  const Op op = instruction.op;
  const auto wide = [&](ValueNumber operand) { return name(operand, copy, vectors_[value]); };
  const DType from = code_[a].dtype;

  if (op == Op::Cast) {
    if (computeType(from) != computeType(instruction.dtype))
      return fmt::format("convert<{}>({})", type(value), wide(a));
    if (instruction.dtype == computeType(from) || (isFloating(from) && isHeldBy(code_, a, instruction.dtype)))
      return wide(a);
    return fmt::format("narrow<{}>({})", elementType(instruction.dtype), wide(a));
  }
  if (op == Op::Select) return fmt::format("select({}, {}, {})", name(a, copy), wide(b), wide(c));

  const char* infix = facts(op).infix;
  if (isComparison(op)) {
    const std::string test = fmt::format("{} {} {}", name(a, copy), infix, name(b, copy));
    return vectors_[value] ? "toMask<vbool>(" + test + ")" : test;
  }
  if (op == Op::And || op == Op::Or || op == Op::Xor) return fmt::format("{} {} {}", wide(a), infix, wide(b));
  // Integer arithmetic goes through functions, which wrap.
  if (infix != nullptr && isFloating(from)) {
    return b < 0 ? infix + name(a, copy) : fmt::format("{} {} {}", name(a, copy), infix, name(b, copy));
  }
  return fmt::format("{}({}{}{})", facts(op).name, wide(a), b < 0 ? "" : ", " + wide(b),
                     c < 0 ? "" : ", " + wide(c));
}

std::string Printer::define(ValueNumber value, int copy, const std::string& expression) {
  std::string line = fmt::format("const {} {} = {};", type(value), name(value, copy), expression);
  const int origin = code_[value].origin;
  if (origin >= 0 && origin != lastOrigin_ && code_[value].op != Op::Load) {
    line += "  // " + commentText(origins_[origin].op);
    lastOrigin_ = origin;
  }
  return line + "\n";
}

}  // namespace frit
